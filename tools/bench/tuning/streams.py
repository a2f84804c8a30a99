# SPDX-License-Identifier: GPL-2.0
"""The experiments with streams: batch sizes, and read depths."""

import json
from pathlib import Path
from typing import Any

from ..chart import bars
from .render import Report, table

Runs = dict[int, dict[str, Any]]


def _load(results: Path) -> Runs:
    """Files are named NUMBER-VARIANT.json."""
    runs: Runs = {}
    for path in results.glob("*.json"):
        number, _, variant = path.stem.partition("-")
        runs.setdefault(int(number), {})[variant] = json.loads(path.read_text())
    return dict(sorted(runs.items()))


def _setting(run: Any) -> str:
    return (
        f"Adapter: {run['type']} ({run['transport']}), MTU {run['rdma_mtu']}. "
        f"Each run: {run['sent']} messages of {run['size']} bytes."
    )


def _delivered(run: Any) -> float:
    return float(run["received_bytes_per_s"]) / 1e6


def _batch_row(run: Any) -> list[str]:
    return [
        f"{run['sent_bytes_per_s'] / 1e6:.1f}",
        f"{_delivered(run):.1f}",
        f"{run['lost'] / run['sent']:.1%}",
        f"{run['client_cpu_s'] / run['sent'] * 1e9:.0f}",
        f"{run['server_cpu_s'] / run['received'] * 1e9:.0f}",
    ]


def batch_report(results: Path) -> Report:
    runs, bounds = _load(results), ("unbounded", "credits")
    rows = [
        [receiver, bound, size, *_batch_row(row[f"{receiver}-{bound}"])]
        for receiver in ("prompt", "busy")
        for bound in bounds
        for size, row in runs.items()
        if f"{receiver}-{bound}" in row
    ]
    header = ["Receiver", "Bound", "Batch", "Posted MB/s", "Delivered MB/s", "Lost"]
    header += ["Sender CPU, ns", "Receiver CPU, ns"]
    loss = {
        f"batch {size}": [100 * run["lost"] / run["sent"] for run in pair]
        for size, row in runs.items()
        if "busy-credits" in row
        for pair in [[row[f"busy-{bound}"] for bound in bounds]]
    }
    every = [run for row in runs.values() for run in row.values()]
    return Report(
        {
            "batch.inc": table(header, rows, _setting(every[0])),
            "batch.svg": bars("Percent lost at a busy receiver", bounds, loss),
        },
        {
            "a busy receiver loses unbounded batches": loss["batch 4096"][0] > 0,
            "batches bounded by credit lose nothing": all(
                run["lost"] == 0 for run in every if run["credits"]
            ),
        },
    )


def read_depth_report(results: Path) -> Report:
    runs, depths = _load(results), ("4", "16", "128")
    rates = {
        f"{delay} ms": [_delivered(row[depth]) for depth in depths]
        for delay, row in runs.items()
    }
    header = ["Added round trip", *(f"Depth {depth}, MB/s" for depth in depths)]
    rows = [
        [delay, *(f"{rate:.2f}" for rate in row), f"{row[-1] / row[0]:.1f}"]
        for delay, row in rates.items()
    ]
    series = [f"read depth {depth}" for depth in depths]
    return Report(
        {
            "read_depth.inc": table(
                [*header, "128 to 4"], rows, _setting(runs[0]["4"])
            ),
            "read_depth.svg": bars("READ MB/s, by added round trip", series, rates),
        },
        {
            "each depth was granted": all(
                row[depth]["read_depth"] == int(depth)
                for row in runs.values()
                for depth in depths
            ),
            "depth 128 is ten times faster at 40 ms": (
                rates["40 ms"][-1] >= 10 * rates["40 ms"][0]
            ),
        },
    )
