"""A wrong message, reply, continuation, wait or argument fails mypy and pyright."""

import importlib.util
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CASES = Path(__file__).with_name("cases.py")
# These would mean that a case is broken, not that it was caught.
SLIPS = {"name-defined", "attr-defined", "syntax", "import-not-found"}


@pytest.mark.skipif(not importlib.util.find_spec("mypy"), reason="mypy is not installed")
def test_mypy_refuses_exactly_the_wrong_lines():
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--output=json", CASES]
    run = subprocess.run(command, cwd=CASES.parents[2], capture_output=True, text=True, timeout=110)
    assert run.stderr == ""
    errors = [e for e in map(json.loads, run.stdout.splitlines()) if e["severity"] == "error"]
    lines = list(enumerate(CASES.read_text("utf-8").splitlines(), 1))
    refused = {error["line"] for error in errors if error["code"] not in SLIPS}
    assert [line for n, line in lines if line.endswith("# wrong") != (n in refused)] == []
    assert len(refused) == len({error["line"] for error in errors})


@pytest.mark.skipif(
    not (importlib.util.find_spec("pyright") and shutil.which("node")), reason="it needs pyright"
)
def test_pyright_refuses_exactly_the_wrong_lines():
    command = [
        sys.executable,
        "-m",
        "pyright",
        "--outputjson",
        "--pythonpath",
        sys.executable,
        CASES,
    ]
    run = subprocess.run(command, cwd=CASES.parents[2], capture_output=True, text=True, timeout=110)
    found = json.loads(run.stdout)["generalDiagnostics"]
    refused = {each["range"]["start"]["line"] + 1 for each in found if each["severity"] == "error"}
    lines = enumerate(CASES.read_text("utf-8").splitlines(), 1)
    assert [line for n, line in lines if line.endswith("# wrong") != (n in refused)] == []
