# SPDX-License-Identifier: GPL-2.0
"""An experiment's report, and its tables in reStructuredText."""

from collections.abc import Sequence
from dataclasses import dataclass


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
