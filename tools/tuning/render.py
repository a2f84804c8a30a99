# SPDX-License-Identifier: GPL-2.0
"""Tables in reStructuredText, and bar charts in SVG."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

COLOURS = ("#9aa4af", "#c8501e", "#1f5f8b")
WIDTH, LEFT, LONGEST, BAR = 720, 250, 400, 12


@dataclass
class Report:
    """An experiment's files by name, and whether each claim of the guide holds."""

    files: dict[str, str]
    claims: dict[str, bool]


def table(header: Sequence[str], rows: Sequence[Sequence[object]], note: str) -> str:
    """A simple table, with a paragraph below it."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    rule = ["=" * width for width in widths]
    lines = [
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip()
        for row in [rule, cells[0], rule, *cells[1:], rule]
    ]
    top = [".. SPDX-License-Identifier: GPL-2.0", ".. Written by tools/tuning/run.", ""]
    return "\n".join([*top, *lines, "", note, ""])


def _text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{escape(content)}</text>'


def _bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{BAR}" fill="{colour}"/>'


def chart(
    title: str, series: Sequence[str], groups: Mapping[str, Sequence[float]]
) -> str:
    """One group of bars for each label, all on one scale that starts at zero."""
    scale = LONGEST / (max(max(values) for values in groups.values()) or 1)
    parts = [_text(16, 26, title, ' font-weight="bold" font-size="15"')]
    for index, (name, colour) in enumerate(zip(series, COLOURS)):
        x = LEFT + 150 * index
        parts += [_bar(x, 39, BAR, colour), _text(x + 18, 50, name)]
    y = 66
    for label, values in groups.items():
        middle = y + len(values) * (BAR + 1) / 2 + 4
        parts.append(_text(LEFT - 10, middle, label, ' text-anchor="end"'))
        for value, colour in zip(values, COLOURS):
            end, figure = (
                LEFT + value * scale + 5,
                f"{value:.{2 if value < 10 else 1}f}",
            )
            parts.append(_bar(LEFT, y, value * scale, colour))
            parts.append(_text(end, y + 10, figure, ' font-size="11"'))
            y += BAR + 1
        y += 9
    size = f'width="{WIDTH}" height="{y + 8}" viewBox="0 0 {WIDTH} {y + 8}"'
    font = 'font-family="sans-serif" font-size="13"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>',
            f"<title>{escape(title)}</title>",
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
