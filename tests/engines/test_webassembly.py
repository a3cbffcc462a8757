import json
import os
import shutil
import subprocess
from pathlib import Path

import attr
import outcome
import pytest
from engine_harnesses import EXAMPLES

import swactor_core

HERE = Path(__file__).parent


def missing(reason):
    (pytest.fail if os.environ.get("SWACTOR_NO_SKIPS") == "1" else pytest.skip)(reason)


def test_actors_run_in_pyodide_by_tick_and_on_the_javascript_event_loop():
    if shutil.which("node") is None:
        missing("the WebAssembly test needs Node: `node` is not on PATH")
    if not (HERE / "node_modules" / "pyodide").is_dir():
        missing("the WebAssembly test needs Pyodide: run `npm install --prefix tests/engines`")
    # outcome needs attrs. Both are pure Python, so Pyodide can use this interpreter's copies.
    packages = [Path(package.__file__).parent for package in (swactor_core, outcome, attr)]
    command = ["node", HERE / "run_in_pyodide.mjs", HERE / "actors_in_pyodide.py"]
    ran = subprocess.run(
        [*command, *packages, EXAMPLES], capture_output=True, text=True, timeout=100, check=False
    )
    assert (ran.returncode, ran.stderr) == (0, "")
    assert json.loads(ran.stdout) == {
        "platform": "emscripten",
        "loop": "WebLoop",
        "by tick": [42],
        "flow by tick": [0, 2],
        "flow on asyncio": ["timeout", "promise"],
        "refused": "the runtime requires BLOCKING",
        "on asyncio": [42],
        "waits": ["timer", "promise", "stopped"],
    }
