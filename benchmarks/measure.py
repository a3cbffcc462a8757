"""Run one workload once: `python -m benchmarks.measure SIDE WORKLOAD N [ARG ...]`.

It prints the answer and the figures as JSON. This is the command to give a profiler.
"""

import inspect
import json
import sys
from importlib import import_module
from typing import Any

from .common import Meter

_PARTS = {
    "swactor": (
        ".messaging",
        ".operations",
        ".applications",
        ".flows",
        ".remote",
        ".durable",
        ".cluster",
    ),
    "uvloop": ("", "_postgres"),
    "casty": ("", "_postgres"),
    "trio": (".messaging", ".operations", ".remote", ".durable"),
}
_ON_TRIO = ("swactor", "trio")


def _find(side: str, name: str) -> Any:
    # One module at a time, so that a run loads no more than it needs.
    for part in _PARTS.get(side, ("",)):
        if found := getattr(import_module(f"benchmarks.on_{side}{part}"), name, None):
            return found
    raise LookupError(f"{side} has no workload named {name!r}")


def measure(side: str, name: str, n: int, *args: int) -> dict[str, Any]:
    """Run a workload on its side's event loop. Return its figures and its `answer`."""
    workload, meter = _find(side, name), Meter(n)
    if not inspect.iscoroutinefunction(workload):
        answer = workload(meter, n, *args)
    elif side in _ON_TRIO:
        answer = import_module("trio").run(workload, meter, n, *args)
    else:
        answer = import_module("uvloop").run(workload(meter, n, *args))
    return {"answer": answer, **meter.figures}


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))))
