"""Measure swactor-trio beside its rivals, and print the results as Markdown. Linux only."""

import argparse
import shutil
import sys
from pathlib import Path
from time import monotonic

from . import postgres
from .chart import chart
from .report import fill, machine, page_table, tables
from .rows import RIVALS, SUITES, Row
from .runner import Runner, installed

ROUNDS, JUDGED_ROUNDS = 3, 15
REPEATS = f"{ROUNDS}, and {JUDGED_ROUNDS} where a target is judged"
PAGE_REPEATS = f"{ROUNDS}, and {JUDGED_ROUNDS} for most of the first table's main comparisons"


def _positive(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def _interpreter(text: str) -> str:
    if not (found := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"there is no interpreter at {text!r}")
    return str(Path(found).absolute())


def _file(text: str) -> Path:
    if Path(text).is_dir() or not Path(text).parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not a file in an existing folder")
    return Path(text)


def _parser() -> argparse.ArgumentParser:
    keys = list(dict.fromkeys(row.key for suite in SUITES.values() for row in suite.rows))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    for name, choices, count in (
        ("suites", SUITES, "+"),
        ("rows", keys, "+"),
        ("rivals", RIVALS, "*"),
    ):
        parser.add_argument(
            f"--{name}",
            nargs=count,
            choices=choices,
            default=choices,
            metavar="NAME",
            help=f"only these, of: {', '.join(choices)}",
        )
    add = parser.add_argument
    add("--repeats", type=_positive, help=f"processes for each figure; by default {REPEATS}")
    add("--free-threaded", type=_interpreter, metavar="PYTHON", help="for the threads row")
    add("--chart", type=_file, metavar="FILE.svg", help="also write the chart")
    add("--page", type=_file, metavar="FILE.md", help="also replace these suites' tables there")
    return parser


def main(argv: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    sides = [side for side in options.rivals if installed(side)]
    skipped = [f"{RIVALS[side]} (not installed)" for side in options.rivals if side not in sides]
    chosen: dict[str, list[Row]] = {}
    for name in dict.fromkeys(options.suites):
        for row in SUITES[name].rows:
            if row.key not in options.rows:
                continue
            if row.ours.free_threaded and not options.free_threaded:
                skipped.append(f"the {row.key} row (it needs --free-threaded)")
            elif name == "cluster" and (why := postgres.missing()):
                skipped.append(f"the {row.key} row ({why})")
            else:
                present = row.only(lambda _, run: run.side in ("swactor", *sides))
                chosen.setdefault(name, []).append(present)
    if not chosen:
        parser.error(f"nothing to run: {', '.join(skipped) or 'those suites have no such rows'}")
    if options.page:
        try:  # Now, and not after minutes of measuring.
            fill(options.page.read_text(encoding="utf-8"), dict.fromkeys(["machine", *chosen], ""))
        except (OSError, ValueError) as error:
            parser.error(f"cannot write tables into {options.page}: {error}")

    setting = machine(sides, options.free_threaded)
    if skipped:
        setting += f"\n- Skipped: {', '.join(skipped)}."
    setting += "\n- Fresh processes behind each median: "
    print(f"{setting}{options.repeats or REPEATS}.")
    print("\nA ratio above 1 is in swactor's favour. A growth of 1 is a flat cost.")
    runner = Runner(options.free_threaded)
    for name, rows in chosen.items():
        for row in rows:
            start = monotonic()
            runner.measure(row, options.repeats or ROUNDS)
            if name == "targets" and any(bar.target for bar in row.bars):
                runner.measure(row.judged(), options.repeats or JUDGED_ROUNDS)
            print(f"{name} {row.key}: {monotonic() - start:.1f} s", file=sys.stderr)
        print(f"\n### {SUITES[name].title}\n")
        print(tables(runner, name, rows), flush=True)
    if options.chart:
        titles = {name: SUITES[name].title for name in chosen} | {"targets": "Main workloads"}
        sections = {titles[name]: rows for name, rows in chosen.items()}
        options.chart.write_text(chart(runner, sections), encoding="utf-8")
    if options.page:
        parts = {name: page_table(runner, name, rows) for name, rows in chosen.items()}
        parts["machine"] = f"{setting}{options.repeats or PAGE_REPEATS}."
        page = fill(options.page.read_text(encoding="utf-8"), parts)
        options.page.write_text(page, encoding="utf-8")
    for run, reason in runner.failures.items():
        print(f"\nFailed: {run}: {reason}", file=sys.stderr)
    return bool(runner.failures)


if __name__ == "__main__":
    sys.exit(main())
