# SPDX-License-Identifier: GPL-2.0
"""Bar charts in SVG."""

from collections.abc import Mapping, Sequence

import pygal  # type: ignore[import-untyped]

COLOURS = ("#9aa4af", "#c8501e", "#1f5f8b")


def bars(
    title: str, series: Sequence[str], groups: Mapping[str, Sequence[float]]
) -> str:
    """One group of bars for each label, all on one scale that starts at zero."""
    style = pygal.style.Style(
        background="white",
        plot_background="white",
        colors=COLOURS[: len(series)][::-1],
        opacity=1,
        font_family="sans-serif",
        title_font_size=14,
        label_font_size=12,
        major_label_font_size=12,
        value_font_size=11,
    )
    chart = pygal.HorizontalBar(
        title=title,
        style=style,
        width=720,
        height=130 + len(groups) * (10 + 14 * len(series)),
        explicit_size=True,
        legend_at_bottom=True,
        legend_at_bottom_columns=len(series),
        truncate_label=-1,
        truncate_legend=-1,
        margin_right=50,
        print_values=True,
        print_values_position="top",
        formatter=lambda value: f"{value:.{2 if value < 10 else 1}f}",
        js=[],
        css=[..., "inline:.value { text-anchor: start }"],
    )
    # A random one would change the manual's file in every run.
    chart.uuid = "bars"
    # pygal draws from the bottom up.
    chart.x_labels = list(groups)[::-1]
    for index, name in reversed(list(enumerate(series))):
        chart.add(name, [values[index] for values in groups.values()][::-1])
    return str(chart.render(is_unicode=True)) + "\n"
