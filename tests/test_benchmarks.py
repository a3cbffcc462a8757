"""The benchmarks still run and still judge rightly. Nothing here asserts on a measured time."""

import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks.__main__ import main
from benchmarks.chart import AHEAD, BEHIND, chart
from benchmarks.measure import measure
from benchmarks.report import TIMES, fill, page_table, tables
from benchmarks.rows import SUITES, TARGETS, Row, Run
from benchmarks.runner import RunError, Runner, check, installed

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
SIDES = [side for side in ("trio", "uvloop") if installed(side)] + ["swactor"]
SLOW = ("blocking_latency", "importing", "pool", "remote_ask")
TINY = {
    replace(run, n=1 if run.workload in SLOW else 487, free_threaded=False): row.figure
    for name, suite in SUITES.items()
    if name != "cluster"  # tests/cluster has a server for those.
    for row in suite.rows
    for run in row.runs()
    if run.side in SIDES and max(run.args, default=0) < 1 << 20
}


@pytest.mark.parametrize("run", TINY, ids=str)
def test_a_workload_gives_the_right_answer_and_its_figure(run):
    result = measure(run.side, run.workload, run.n, *run.args)
    assert result["answer"] == run.answer()
    assert TINY[run] in result


def test_a_wrong_answer_is_refused():
    with pytest.raises(RunError, match="answered 44, not 45"):
        check(Run("trio", "counting", 10), {"answer": 44})


def test_a_run_that_crashes_is_shown_as_failed_with_its_error():
    row, runner = Row("absent", "Absent", Run("trio", "no_such_workload", 1)), Runner()
    runner.measure(row, 2)
    assert "no_such_workload" in runner.failures[row.ours]
    assert "| Absent | **failed** |" in tables(runner, "savina", [row])


def test_medians_are_judged_against_target_and_goal_and_a_loss_is_drawn():
    row = TARGETS[0].judged()
    costs = zip(
        row.runs(), ([1e-7, 9e-6, 2e-7], [1e-6, 2e-6, 4e-6], [1e-7, 9e-8, 1e-7]), strict=True
    )
    runner = Runner(samples={run: [{"time": cost} for cost in each] for run, each in costs})

    printed = tables(runner, "targets", [row]).replace(TIMES, "x")
    assert "| 5.00 M/s | uvloop | 500 k/s | 10.0x | 8x |  | target |" in printed
    assert "| 5.00 M/s | Erlang | 10.0 M/s | 0.500x | 1x | 2x | **no** |" in printed
    drawn = ElementTree.fromstring(chart(runner, {"<Targets>": [row]}))
    assert [bar.get("fill") for bar in drawn.findall("{*}rect")] == ["white", AHEAD, BEHIND]


def test_growth_is_shown_with_and_without_the_garbage_collector():
    row = SUITES["scale"].rows[0]
    costs = zip(row.runs(), ((6e-7, 3e-7), (2e-7, 2e-7)), strict=True)
    runner = Runner(
        samples={run: [{"time": whole, "own time": own}] for run, (whole, own) in costs}
    )
    assert "| 600 ns | 3.00x | 1.50x | **no** |" in tables(runner, "scale", [row]).replace(
        TIMES, "x"
    )


def test_the_command_prints_what_was_chosen_and_names_what_it_skips(capsys, tmp_path):
    options = "--suites targets operations --rows lifetime threads --rivals trio --repeats 1"
    assert not main([*options.split(), "--chart", str(tmp_path / "chart.svg")])
    printed = capsys.readouterr().out
    assert "Skipped: the threads row" in printed
    assert printed.count("| Trio |") == 1
    assert "shut down" in (tmp_path / "chart.svg").read_text(encoding="utf-8")


def test_the_pages_table_gives_each_figure_once_and_no_verdict():
    row = next(row for row in TARGETS if row.key == "ask").judged()
    costs = zip(row.runs(), (2e-6, 8e-6, 1e-6), strict=True)
    runner = Runner(samples={run: [{"time": cost}] for run, cost in costs})
    head, _, line = page_table(runner, "targets", [row]).replace(TIMES, "x").splitlines()
    assert head == "| Workload | swactor | Trio | Other |"
    assert line.endswith("| 500 k/s | 125 k/s (4.00x) | a bare checkpoint: 1.00 M/s (**0.500x**) |")


def test_the_manual_has_a_place_for_every_table_and_no_figure_outside_them():
    prose = fill(PAGE.read_text("utf-8"), dict.fromkeys(["machine", *SUITES], ""))
    assert [unit for unit in ("k/s", "M/s", " µs", " ns", TIMES) if unit in prose] == []


def test_the_command_replaces_only_the_tables_that_it_measured(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(fill(PAGE.read_text("utf-8"), {"scale": "stale"}), "utf-8")
    before = page.read_text("utf-8")
    options = "--suites scale --rows outbox --rivals --repeats 1 --page"
    assert not main([*options.split(), str(page)])
    after, emptied = page.read_text("utf-8"), {"machine": "", "scale": ""}
    assert "stale" not in after
    assert "| `Outbox` | 300,000 |" in after
    assert "behind each median: 1." in after
    assert fill(after, emptied) == fill(before, emptied)


@pytest.mark.parametrize("text", [None, "", "<!-- /machine -->\n<!-- machine -->\n"])
def test_a_page_without_its_markers_is_refused_before_anything_is_measured(text, tmp_path, capsys):
    if text is not None:
        (tmp_path / "page.md").write_text(text)
    with pytest.raises(SystemExit):
        main(["--page", str(tmp_path / "page.md")])
    printed = capsys.readouterr()
    assert "cannot write tables into" in printed.err
    assert printed.out == ""
