# SPDX-License-Identifier: GPL-2.0
"""The storm: what was measured, beside what `cmxctl plan` predicted."""

import json
from pathlib import Path
from typing import Any

from .render import Report, table

TOLERANCE = 0.25
PACKET_BYTES = 322


def _load(path: Path) -> Any:
    return json.loads(path.read_text())


class Run:
    """One storm, from the directory that storm.sh filled."""

    def __init__(self, results: Path) -> None:
        self.letter, _, self.name = results.name.partition("-")
        clients = [_load(path) for path in sorted(results.glob("client*.json"))]
        self.path = _load(results / "path.json")
        self.model = _load(results / "plan.json")["given"]
        self.connections: int = sum(client["closed"] for client in clients)
        self.complete = all(c["closed"] == c["connections"] for c in clients)
        self.drain: float = max(client["drain_s"] for client in clients)
        # Each paced client sees the count of the one pacer that they share.
        gave_up = [client["gave_up"] for client in clients]
        self.gave_up: int = max(gave_up) if clients[0]["paced"] else sum(gave_up)
        # The sender's own counters include retries that were cancelled in its queue.
        link = _load(results / "link.json")[0]
        # By bytes, which leaves out the one or two small packets that are not requests.
        forwarded = link["bytes"] // PACKET_BYTES
        self.requests: int = forwarded + link["drops"]
        last_totals = (
            "{" + ("\n" + (results / "server.json").read_text()).split("\n{")[-1]
        )
        self.server = json.loads(last_totals)["messages"]["dreq"]
        self.counts_agree = self.server["received"] == forwarded
        self.each = self.requests / self.connections
        self.drain_error: float = self.model["drain_s"] / self.drain - 1
        self.requests_error: float = self.model["requests"] / self.requests - 1

    def settings(self) -> list[object]:
        pace, hosts = self.model["disconnect_rate"], self.path["hosts"]
        return [
            self.letter,
            f"{hosts} × {self.connections // hosts}",
            self.path["rate"],
            self.path["queue"],
            f"{self.model['cm_response_timeout']}, {self.model['max_cm_retries']}",
            f"{pace}/s" if pace else "none",
        ]


def report(results: Path) -> Report:
    runs = [Run(path) for path in sorted(results.iterdir())]
    named = {run.name: run for run in runs}
    measured = table(
        ["Run", "Hosts × connections", "Packets/s", "Queue", "Timeout, retries"]
        + ["Pace", "Gave up", "Drain", "Model", "Requests each", "Model"],
        [
            run.settings()
            + [run.gave_up, f"{run.drain:.1f} s", f"{run.drain_error:+.1%}"]
            + [f"{run.each:.2f}", f"{run.requests_error:+.1%}"]
            for run in runs
        ],
        "Requests are counted at the slow link.",
    )
    worst_drain = max(abs(run.drain_error) for run in runs)
    worst_requests = max(abs(run.requests_error) for run in runs)
    return Report(
        {"storm.inc": measured},
        {
            "every connection was opened and closed": all(r.complete for r in runs),
            "the link and the server count alike": all(r.counts_agree for r in runs),
            "a short timeout multiplies requests": named["short-timeout"].each >= 2,
            "with the plan, at most 1.05 requests each, and none gives up": (
                named["plan"].each <= 1.05 and named["plan"].gave_up == 0
            ),
            "pacing saves a short timeout": named["short-timeout-paced"].each <= 1.05,
            "the model's drain times are within 25%": worst_drain <= TOLERANCE,
            "the model's request counts are within 25%": worst_requests <= TOLERANCE,
        },
    )
