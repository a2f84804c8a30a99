# SPDX-License-Identifier: GPL-2.0
"""`pacing auto` beside fixed timeouts: what was measured, and what the model says."""

import json
import subprocess
from pathlib import Path
from typing import Any

from .render import Report, table
from .storm import PACKET_BYTES, TOLERANCE

SETTINGS = ("stock", "short", "auto")
STORMS = ("deep", "deeper", "dropping")
# On a path that drops, the wait of one lost request decides when the last close ends.
WAIT_S = 4.6
# The timers' own deadline.
DEADLINE_S = 73.7
# For how long the CPU is watched.
CROWD_S = 12
BACKLOGS = (1024, 8)
# Packets a second and queue, for 1000 hosts with 10,000 connections each.
LARGE_PATHS = ((100_000, "deep"), (10_000, "deep"), (1000, "deep"), (10_000, "10000"))


def _steps(path: Path, step: str) -> list[Any]:
    lines = map(json.loads, path.read_text().splitlines())
    return [line for line in lines if line["step"] == step]


class Burst:
    """One step of all the clients whose output matches `pattern`."""

    def __init__(self, results: Path, step: str, pattern: str = "client*") -> None:
        lines = [line for path in results.glob(pattern) for line in _steps(path, step)]
        self.count: int = sum(line["count"] for line in lines)
        self.failed: int = sum(line["failed"] for line in lines)
        self.seconds: float = max(line["seconds"] for line in lines)

    def __str__(self) -> str:
        return _duration(self.seconds)

    def with_failures(self) -> str:
        return f"{self}, {self.failed} fail" if self.failed else str(self)


def _duration(seconds: float) -> str:
    return f"{seconds:.{2 if seconds < 1 else 1 if seconds < 60 else 0}f} s"


def _link(results: Path) -> Any:
    return json.loads((results / "link.json").read_text())[0]


def _plan(hosts: int, connections: int, rate: int, queue: str) -> Any:
    command = "cargo run --quiet --release --locked --package cmxctl -- plan --json"
    command += f" --hosts {hosts} --connections {connections} --packet-rate {rate}"
    if queue != "deep":
        command += f" --queue {queue}"
    return json.loads(subprocess.check_output(command.split()))


class Storm:
    """Hosts that close together through the slow link."""

    def __init__(self, results: Path) -> None:
        self.setting = results.name
        self.path = json.loads((results / "path.json").read_text())
        self.close = Burst(results, "close")
        link = _link(results)
        requests: int = link["bytes"] // PACKET_BYTES + link["drops"]
        self.each = requests / self.close.count
        self.complete = Burst(results, "connect").failed == 0

    def slack(self) -> float:
        """The seconds by which its drain may exceed the stock kernel's."""
        drops = self.setting == "auto" and self.path["queue"] != "deep"
        return WAIT_S if drops else 0.01 * self.close.seconds

    def compared(self) -> tuple[list[object], bool]:
        """A row of the measurement beside the model, and whether the two agree."""
        model = _plan(**self.path)["auto" if self.setting == "auto" else "given"]
        drain = model["drain_s"] / self.close.seconds - 1
        requests = model["requests"] / self.close.count / self.each - 1
        row = [
            f"{self.path['hosts']} × {self.path['connections']}",
            self.path["rate"],
            self.path["queue"],
            self.setting,
            self.close.with_failures(),
            f"{drain:+z.1%}",
            f"{self.each:.2f}",
            f"{requests:+z.1%}",
        ]
        allowed = max(TOLERANCE, self.slack() / self.close.seconds)
        return row, abs(drain) <= allowed and abs(requests) <= TOLERANCE


def _large(rate: int, queue: str) -> tuple[list[object], bool]:
    """A row of the model's figures, and whether auto loses no more than stock."""
    plan = _plan(1000, 10_000, rate, queue)
    row: list[object] = [f"{rate:,}", queue]
    for case in plan["given"], plan["auto"]:
        each = case["requests"] / plan["connections"]
        row.append(f"{case['drain_s']:.0f} s; {each:.2f}; {case['gave_up']:,}")
    return row, plan["auto"]["gave_up"] <= plan["given"]["gave_up"]


def report(results: Path) -> Report:
    def bursts(name: str, step: str, pattern: str = "client*") -> list[Burst]:
        return [Burst(results / name / each, step, pattern) for each in SETTINGS]

    dead = bursts("dead", "close")
    beside = bursts("dead", "connect", "beside*")
    closed_beside = bursts("dead", "close", "beside*")
    lost = bursts("lost", "connect")
    deep = [Storm(results / "deep" / each) for each in SETTINGS]
    slow = {backlog: bursts(f"slow-{backlog}", "connect") for backlog in BACKLOGS}

    stock_busy_s, auto_busy_s = (
        int((results / "crowd" / each / "busy_ticks").read_text()) / 100
        for each in ("stock", "auto")
    )

    def row(title: str, cells: list[Burst]) -> list[object]:
        return [title, *map(Burst.with_failures, cells)]

    measured = table(
        ["Situation", "Stock", "Timeout code 16", "``pacing auto``"],
        [
            ["1000 closes to a peer that has died", *dead],
            row("A connect to another peer, 2 s into that", beside),
            row("Closing that connection", closed_beside),
            row("A connect whose first request is lost", lost),
            ["Requests for each close in a storm", *(f"{s.each:.2f}" for s in deep)],
            *(row(f"1000 connects, slow listener, backlog {b}", slow[b]) for b in slow),
            [
                f"CPU in {CROWD_S} s of 24,000 closes to a dead peer",
                f"{stock_busy_s:.2f} s",
                "not run",
                f"{auto_busy_s:.2f} s",
            ],
        ],
        "The peer of the lost request has answered before. In the storm, 4 hosts close"
        " 500 connections\neach through 200 packets a second. The slow listener takes"
        " 20 ms for each connect.",
    )

    storms = [
        Storm(results / name / setting)
        for name in STORMS
        for setting in ("stock", "auto")
    ]
    rows, agreed = zip(*(storm.compared() for storm in storms))
    checked = table(
        ["Hosts × connections", "Packets/s", "Queue", "Setting"]
        + ["Drain", "Model", "Requests each", "Model"],
        rows,
        "Each Model column is the model's error, relative to the measurement before it.",
    )
    large_rows, kept = zip(*(_large(*path) for path in LARGE_PATHS))
    large = table(
        ["Packets/s", "Queue", "Stock", "``pacing auto``"],
        large_rows,
        "Each entry is the drain, the requests for each connection, and the connections"
        " that give up.",
    )

    pairs = list(zip(storms[::2], storms[1::2]))
    return Report(
        {"pacing.inc": measured, "pacing_model.inc": checked, "scale.inc": large},
        {
            "every storm had all its connections": all(s.complete for s in storms),
            "the dead peer answered nothing": all(b.failed == 1000 for b in dead),
            "just one request was lost": all(
                _link(results / "lost" / each)["drops"] == 1 for each in SETTINGS
            ),
            "a dead peer is left after the deadline, and in under 90 s": DEADLINE_S
            < dead[-1].seconds
            < 90,
            "24,000 closes take under a tenth of a CPU": auto_busy_s < CROWD_S / 10,
            "a connect and a close beside that take under 5 s each": all(
                not each[-1].failed and each[-1].seconds < 5
                for each in (beside, closed_beside)
            ),
            "a lost request costs under 1 s": not lost[-1].failed
            and lost[-1].seconds < 1,
            "the storm takes at most 1.3 requests each": deep[-1].each <= 1.3,
            "a short timeout multiplies them": deep[1].each >= 2,
            "no storm loses a close, or trails stock by more than a wait": all(
                not auto.close.failed
                and auto.close.seconds <= stock.close.seconds + auto.slack()
                for stock, auto in pairs
            ),
            # With a large backlog the listener sets the time, and runs differ a little.
            "a slow listener: no more failures, and within 1% of stock or faster": all(
                auto.failed <= stock.failed and auto.seconds <= 1.01 * stock.seconds
                for stock, _, auto in slow.values()
            ),
            "the model is within 25%, or a wait if auto meets drops": all(agreed),
            "at scale, no more give up than with stock": all(kept),
        },
    )
