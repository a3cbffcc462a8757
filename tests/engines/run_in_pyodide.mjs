// node run_in_pyodide.mjs SCRIPT DIRECTORY...
// Runs a Python script as WebAssembly, with each directory importable as a package.
import { readFileSync } from "node:fs";
import { basename } from "node:path";
import { loadPyodide } from "pyodide";

const [script, ...directories] = process.argv.slice(2);
const pyodide = await loadPyodide();
for (const directory of directories) {
  pyodide.mountNodeFS(`/host/${basename(directory)}`, directory);
}
pyodide.runPython("import sys; sys.path.append('/host'); sys.dont_write_bytecode = True");
try {
  await pyodide.runPythonAsync(readFileSync(script, "utf8") + "\nawait main()");
} catch (error) {
  console.error(error.message);
  process.exit(1);
}
// A timer that Python has cancelled stays set in JavaScript, and Node would wait for it.
process.exit(0);
