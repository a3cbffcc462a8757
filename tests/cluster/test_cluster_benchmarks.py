"""The benchmarks on PostgreSQL still run. Nothing here asserts on a measured time."""

import sys

import pytest

from benchmarks import postgres
from benchmarks.common_durable import FAULTS
from benchmarks.measure import measure
from benchmarks.rows import Run

pytestmark = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11) or sys.platform != "linux", reason="one interpreter is enough"
)


@pytest.mark.parametrize(
    ("run", "figure"),
    [
        (Run("swactor", "postgres_counters", 487, (10,)), "server"),
        (Run("swactor", "postgres_failover", 2, (FAULTS.index("SIGKILL"),)), "pause"),
        (Run("swactor", "postgres_idle", 2, (0.01,)), "server"),
    ],
    ids=str,
)
def test_a_workload_gives_the_right_answer_and_its_figure(server, run, figure, monkeypatch):
    monkeypatch.setenv(postgres.GIVEN, server)
    result = measure(run.side, run.workload, run.n, *run.args)
    assert (result["answer"], figure in result) == (run.answer(), True)
