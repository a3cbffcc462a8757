"""The results as one SVG chart: each row's ratio to its best Python rival, on a log scale."""

from html import escape
from math import ceil, floor, log10

from .report import TIMES, times
from .rows import RIVALS, Row
from .runner import Runner

WIDTH, LEFT, RIGHT, TOP, LINE = 900, 280, 880, 84, 19
AHEAD, BEHIND, INK, FAINT = "#0072b2", "#d55e00", "#1f2328", "#d8dee4"
_PYTHON = [label for label in RIVALS.values() if label != "Erlang"]


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 4:.0f}" {attributes}>{escape(text)}</text>'


def _bars(runner: Runner, row: Row) -> list[tuple[str, float, str]]:
    """The title, ratio and rival of a row's bar, and of another for Erlang if it is a target."""
    ratios = {label: ratio for label in row.others if (ratio := runner.ratio(row, label))}
    python = [label for label in ratios if label in _PYTHON]
    chosen = [min(python, key=ratios.__getitem__)] if python else []
    chosen += [bar.versus for bar in row.bars if bar.versus in ratios and bar.versus not in chosen]
    titles = [row.title.replace("`", "")] + [""] * len(chosen)
    return [(title, ratios[label], label) for title, label in zip(titles, chosen, strict=False)]


def chart(runner: Runner, sections: dict[str, list[Row]]) -> str:
    groups = {
        heading: bars
        for heading, rows in sections.items()
        if (bars := [bar for row in rows for bar in _bars(runner, row)])
    }
    powers = [0.0] + [log10(ratio) for bars in groups.values() for _, ratio, _ in bars]
    low, high = min(-1, floor(min(powers))), max(1, ceil(max(powers)))

    def x(ratio: float) -> float:
        return LEFT + (log10(ratio) - low) / (high - low) * (RIGHT - LEFT)

    even, y, marks = x(1), TOP - LINE, []
    for heading, bars in groups.items():
        y += LINE + 8
        marks.append(_text(12, y, heading, 'font-weight="bold"'))
        for title, ratio, rival in bars:
            y += LINE
            ahead = ratio >= 1
            # The label goes across the axis from the bar, where there is always room.
            marks += [
                _text(24, y, title),
                f'<rect x="{min(even, x(ratio)):.1f}" y="{y - 6}" height="12" '
                f'width="{abs(x(ratio) - even):.1f}" fill="{AHEAD if ahead else BEHIND}"/>',
                _text(
                    even + (-6 if ahead else 6),
                    y,
                    f"{times(ratio)} {rival}",
                    f'text-anchor="{"end" if ahead else "start"}"',
                ),
            ]
    height, grid = y + 2 * LINE + 8, []
    for tick in (10.0**power for power in range(low, high + 1)):
        colour = INK if tick == 1 else FAINT
        grid.append(f'<path d="M{x(tick):.0f} {TOP - 6}V{y + 12}" stroke="{colour}"/>')
        grid += [
            _text(x(tick), at, f"{tick:g}{TIMES}", 'text-anchor="middle"')
            for at in (TOP - 16, y + 24)
        ]
    title = "swactor-trio against each row's best Python rival"
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
            f'width="{WIDTH}" font-family="sans-serif" font-size="12" fill="{INK}" role="img">',
            f"<title>{title}</title>",
            '<rect width="100%" height="100%" fill="white"/>',
            _text(12, 20, title, 'font-size="15" font-weight="bold"'),
            _text(even - 8, 46, "← we are behind", f'text-anchor="end" fill="{BEHIND}"'),
            _text(even + 8, 46, "we are ahead →", f'fill="{AHEAD}"'),
            _text(12, 46, "Ratios, on a log scale"),
            *grid,
            *marks,
            "</svg>\n",
        ]
    )
