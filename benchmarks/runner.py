"""Measures runs in alternating fresh processes, checks their answers and keeps the medians."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from importlib.util import find_spec
from statistics import median

from .common import ROOT, measure_command
from .rows import Row, Run

TIMEOUT = 300
# The rivals were compiled when they were installed. This lets a checkout be, too.
_ENV = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
_ON_UVLOOP = ("casty", "xoscar")


class RunError(Exception):
    """A run crashed, hung or gave a wrong answer."""


def installed(side: str) -> bool:
    if side == "erlang":
        return shutil.which("escript") is not None
    return find_spec(side) is not None and (side not in _ON_UVLOOP or installed("uvloop"))


def check(run: Run, result: dict[str, float]) -> None:
    if result["answer"] != run.answer():
        raise RunError(f"it answered {result['answer']}, not {run.answer()}")


@dataclass
class Runner:
    """`free_threaded` is the interpreter for the runs that need one."""

    free_threaded: str | None = None
    samples: dict[Run, list[dict[str, float]]] = field(default_factory=dict)
    failures: dict[Run, str] = field(default_factory=dict)

    def _command(self, run: Run) -> list[str]:
        numbers = (run.n, *run.args)
        if run.side == "erlang":
            return ["escript", "benchmarks/on_erlang.escript", run.workload, *map(str, numbers)]
        python = run.free_threaded and self.free_threaded
        return measure_command(python or sys.executable, run.side, run.workload, *numbers)

    def _once(self, run: Run) -> dict[str, float]:
        try:
            done = subprocess.run(
                self._command(run),
                cwd=ROOT,
                env=_ENV,
                capture_output=True,
                text=True,
                timeout=TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            raise RunError(f"it had not ended after {TIMEOUT} s") from None
        if done.returncode:
            raise RunError(f"it exited with {done.returncode}:\n{done.stderr}")
        result: dict[str, float] = json.loads(done.stdout)
        check(run, result)
        return result

    def measure(self, row: Row, repeats: int) -> None:
        """Take turns among the row's runs, until each has been measured `repeats` times."""
        for done in range(repeats):
            for run in row.runs():
                samples = self.samples.setdefault(run, [])
                if len(samples) > done or run in self.failures:
                    continue
                try:
                    samples.append(self._once(run))
                except RunError as error:
                    self.failures[run] = str(error)

    def figure(self, row: Row, run: Run) -> float | None:
        """The median, or `None` if the run ever failed."""
        if run in self.failures:
            return None
        return median(sample[row.figure] for sample in self.samples[run])

    def ratio(self, row: Row, label: str) -> float | None:
        """How many times better ours is than another of the row's runs.

        It is the median of each round's ratio, since a machine's speed drifts between rounds.
        """
        if row.ours in self.failures or row.others[label] in self.failures:
            return None
        rounds = zip(self.samples[row.ours], self.samples[row.others[label]], strict=False)
        costs = ((ours[row.figure], theirs[row.figure]) for ours, theirs in rounds)
        ratios = [theirs / ours for ours, theirs in costs if ours and theirs]
        return median(ratios) if ratios else None
