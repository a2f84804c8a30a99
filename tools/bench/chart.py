# SPDX-License-Identifier: GPL-2.0
"""Draws a suite's main figures as an SVG bar chart."""

from html import escape

from .analysis import Suite
from .report import number, setting

SECTIONS = {
    "{cpu} in the target and LIO (less is better)": [
        ("4 KiB read", "read-4k-32/target_and_lio_ns"),
        ("4 KiB write", "write-4k-32/target_and_lio_ns"),
        ("256 KiB read", "read-256k-8/target_and_lio_ns"),
        ("256 KiB write", "write-256k-8/target_and_lio_ns"),
        ("Login and logout", "login/target_and_lio_ns"),
    ],
    "Target's kernel memory, KiB (less is better)": [
        ("Idle login", "idle-10/target_kib")
    ],
    "IOPS, end to end (more is better)": [
        ("4 KiB read, depth 1", "read-4k-1/iops"),
        ("4 KiB write, depth 1", "write-4k-1/iops"),
        ("4 KiB read, depth 32", "read-4k-32/iops"),
        ("4 KiB write, depth 32", "write-4k-32/iops"),
    ],
}
COLOURS = ("#9aa4af", "#c8501e")
WIDTH, LEFT, LONGEST, BAR = 720, 170, 390, 12


def _text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{escape(content)}</text>'


def _bar(x: float, y: float, width: float, side: int) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{BAR}" fill="{COLOURS[side]}"/>'


def draw(suite: Suite) -> str:
    """Each pair of bars has its own scale, which starts at zero."""
    baseline, candidate = suite.plan["targets"]
    cpu = (
        "Instructions"
        if suite.environment["clock"] == "instructions"
        else "CPU nanoseconds"
    )
    bold, right = ' font-weight="bold"', ' text-anchor="end"'
    title = f"{candidate} against {baseline}"
    parts = [_text(16, 28, title, bold + ' font-size="16"')]
    for side, name in enumerate((baseline, candidate)):
        x = 400 + 100 * side
        parts += [_bar(x, 17, BAR, side), _text(x + 18, 28, name)]
    parts.append(_text(WIDTH - 16, 28, "ratio", bold + right))

    y = 40
    for heading, rows in SECTIONS.items():
        shown = [
            (label, suite.metrics[key]) for label, key in rows if key in suite.metrics
        ]
        if shown:
            parts.append(_text(16, y + 18, heading.format(cpu=cpu), bold))
            y += 28
        for label, metric in shown:
            if metric.ratio is None:
                continue
            parts.append(_text(LEFT - 10, y + 17, label, right))
            for side, value in enumerate(metric.medians):
                width, top = (
                    LONGEST * max(value, 0) / max(metric.medians),
                    y + side * (BAR + 1),
                )
                parts.append(_bar(LEFT, top, width, side))
                parts.append(
                    _text(LEFT + width + 5, top + 10, number(value), ' font-size="11"')
                )
            parts.append(_text(WIDTH - 16, y + 17, f"{metric.ratio:.2f}", bold + right))
            y += 2 * BAR + 9
    parts.append(_text(16, y + 16, setting(suite), ' font-size="11" fill="#57606a"'))

    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 30}"'
            f' viewBox="0 0 {WIDTH} {y + 30}" font-family="sans-serif" font-size="13">',
            f"<title>{escape(title)}</title>",
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
