"""A pool's and a child's message types reach their addresses."""

import subprocess
import sys

import pytest

# Under --strict an ignore that is not needed is an error, so each marks a line that must fail.
PROGRAM = """
from dataclasses import dataclass
from typing import assert_type

from swactor_core import Actor, Address
from swactor_core.patterns import Child, Pool, Supervisor
from swactor_trio import TrioRuntime

@dataclass
class Job:
    user: str

class Worker(Actor[Job]):
    def __init__(self, limit: int) -> None: ...

async def main(runtime: TrioRuntime) -> None:
    pool = runtime.spawn(Pool.of(Worker, 1, size=2, key=lambda job: job.user))
    assert_type(pool, Address[Job])
    assert_type(runtime.spawn(Pool.over([pool], routing="free")), Address[Job])
    child = Child(Worker, 1, name="worker")
    top = runtime.spawn(Supervisor.of(child))
    assert_type(await runtime.ask(top, child.find), Address[Job])

    Pool.of(Worker, "1", size=2)  # type: ignore
    Pool.over([pool], routing="random")  # type: ignore
    Pool.of(Worker, 1, size=2, key=lambda job: [job.user])  # type: ignore
    Child(Worker)  # type: ignore
    runtime.send_to(top, Job("ada"))  # type: ignore
"""


def test_mypy_follows_message_types_through_pools_and_children(tmp_path):
    pytest.importorskip("mypy")
    program = tmp_path / "uses_patterns.py"
    program.write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", program]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
