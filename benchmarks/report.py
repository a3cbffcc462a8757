"""The results as Markdown."""

import os
import platform
import re
import subprocess
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from math import floor, log10
from pathlib import Path

from .rows import GROWTH, RIVALS, Bar, Row, Run
from .runner import Runner

TIMES = "\N{MULTIPLICATION SIGN}"
FAILED = "**failed**"


def _digits(value: float) -> str:
    """Three significant digits, with no exponent."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.{max(0, 2 - floor(log10(abs(rounded) or 1)))}f}"


def times(ratio: float | None) -> str:
    return FAILED if ratio is None else f"{_digits(ratio)}{TIMES}"


def _scaled(value: float, *units: tuple[float, str]) -> str:
    size, name = next((unit for unit in units if value >= unit[0]), units[-1])
    return f"{_digits(value / size)} {name}"


def _figure(runner: Runner, row: Row, run: Run, as_rate: bool = True) -> str:
    value = runner.figure(row, run)
    if value is None:
        return FAILED
    if row.figure in ("bytes", "peak"):
        return f"{value:,.0f} B"
    # Ours decides between a rate and a time, so that a line has one kind of unit.
    if row.figure == "time" and as_rate and (runner.figure(row, row.ours) or value) < 1e-3:
        return _scaled(1 / value, (1e6, "M/s"), (1e3, "k/s"))
    return _scaled(value, (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))


def _table(head: list[str], lines: Iterable[list[str]]) -> str:
    body = list(lines)
    rule = ["---"] + ["--:"] * (len(head) - 1)
    return "\n".join(f"| {' | '.join(line)} |" for line in [head, rule, *body]) if body else ""


def _verdict(bar: Bar, value: float | None) -> str:
    def reaches(level: float | None) -> bool:
        if level is None or value is None:
            return False
        return value >= level if bar.versus else value <= level

    if reaches(bar.goal):
        return "goal"
    if bar.target is None:
        return "not the goal" if bar.goal else ""
    return "target" if reaches(bar.target) else "**no**"


def _judged(runner: Runner, row: Row) -> Iterator[list[str]]:
    for bar in row.bars or [Bar(label, None) for label in row.others]:
        if bar.versus is None:
            value, against = runner.figure(row, row.ours), ["", "", ""]
            unit = " B" if row.figure == "bytes" else " s"
        elif other := row.others.get(bar.versus):
            value, unit = runner.ratio(row, bar.versus), TIMES
            against = [bar.versus, _figure(runner, row, other), times(value)]
        else:
            continue
        levels = [f"{level:g}{unit}" if level else "" for level in (bar.target, bar.goal)]
        yield [row.title, _figure(runner, row, row.ours), *against, *levels, _verdict(bar, value)]


def _against_bars(runner: Runner, rows: list[Row]) -> str:
    head = ["Workload", "swactor", "Against", "Its figure", "Ratio", "Target", "Goal", "Met"]
    return _table(head, (line for row in rows for line in _judged(runner, row)))


def _beside(runner: Runner, row: Row, label: str) -> str:
    if label not in row.others:
        return ""
    ratio = runner.ratio(row, label)
    shown = f"**{times(ratio)}**" if ratio and ratio < 1 else times(ratio)
    return f"{_figure(runner, row, row.others[label])} ({shown})"


def _against_all(runner: Runner, rows: list[Row]) -> str:
    """One line for each row: a column for each rival, and one for any other comparison."""
    rivals = [label for label in RIVALS.values() if any(label in row.others for row in rows)]
    head = ["Workload", "swactor", *rivals]
    lines = [
        [row.title, _figure(runner, row, row.ours), *(_beside(runner, row, at) for at in rivals)]
        for row in rows
    ]
    rest = [
        "; ".join(f"{at}: {_beside(runner, row, at)}" for at in row.others if at not in rivals)
        for row in rows
    ]
    if any(rest):
        head.append("Other")
        lines = [[*line, other] for line, other in zip(lines, rest, strict=True)]
    return _table(head, lines)


def _growths(runner: Runner, row: Row) -> list[float | None]:
    """How the cost grows from the small run to the large one, with the collector and without."""
    [label] = row.others
    figures = (row.figure, "own time" if row.figure == "time" else row.figure)
    ratios = [runner.ratio(row.reading(figure), label) for figure in figures]
    return [ratio and 1 / ratio for ratio in ratios]


def _against_size(runner: Runner, rows: list[Row]) -> str:
    def line(row: Row) -> list[str]:
        [small] = row.others.values()
        cells = [row.title]
        for run in (small, row.ours):
            cells += [f"{run.n:,}", _figure(runner, row, run, as_rate=False)]
        growths = _growths(runner, row)
        return [*cells, *map(times, growths), _verdict(GROWTH, growths[0])]

    head = ["Workload", "Operations", "Each", "Ten times as many", "Each", "Growth", "Without GC"]
    head.append(f"Met (target {GROWTH.target}{TIMES}, goal {GROWTH.goal}{TIMES})")
    return _table(head, map(line, rows))


def _at_the_large_size(runner: Runner, rows: list[Row]) -> str:
    def line(row: Row) -> list[str]:
        each = _figure(runner, row, row.ours, as_rate=False)
        return [row.title, f"{row.ours.n:,}", each, *map(times, _growths(runner, row))]

    return _table(["Workload", "Operations", "Each", "Growth", "Without GC"], map(line, rows))


_LAYOUTS = {
    "targets": (_against_bars, _against_all),
    "operations": (_against_bars,),
    "scale": (_against_size,),
    "savina": (_against_all,),
    "latency": (_against_all,),
    "durable": (_against_bars,),
    "cluster": (_against_bars,),
}


def tables(runner: Runner, suite: str, rows: list[Row]) -> str:
    return "\n\n".join(filter(None, (layout(runner, rows) for layout in _LAYOUTS[suite])))


def page_table(runner: Runner, suite: str, rows: list[Row]) -> str:
    """A suite's table for the manual, which gives each figure once and judges none."""
    return (_at_the_large_size if suite == "scale" else _against_all)(runner, rows)


def fill(page: str, parts: dict[str, str]) -> str:
    """Put each part between the page's lines `<!-- name -->` and `<!-- /name -->`."""
    for name, part in parts.items():
        start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
        before, _, rest = page.partition(start)
        _, found, after = rest.partition(end)
        if not found:
            raise ValueError(f"the page needs a line {start}, and later a line {end}")
        page = f"{before}{start}\n\n{part}\n\n{end}{after}"
    return page


def _output(*command: str) -> str:
    return subprocess.check_output(command, text=True).strip()


def machine(sides: Iterable[str], free_threaded: str | None) -> str:
    """The hardware, and the version of everything that was run."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    software = [f"{platform.python_implementation()} {platform.python_version()}"]
    if free_threaded:
        software.append(f"free-threaded {_output(free_threaded, '--version')}")
    for name in dict.fromkeys(["swactor-trio", "trio", "msgspec", *sides]):
        if name == "erlang":
            release = "io:put_chars(erlang:system_info(otp_release)), halt()."
            software.append(f"Erlang/OTP {_output('erl', '-noshell', '-eval', release)}")
        else:
            software.append(f"{name} {version(name)}")
    return (
        f"- Hardware: {model[1] if model else platform.machine()}, {os.cpu_count()} cores, "
        f"{memory:.0f} GiB, {platform.system()} {platform.machine()}.\n"
        f"- Software: {', '.join(software)}."
    )
