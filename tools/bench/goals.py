# SPDX-License-Identifier: GPL-2.0
"""What the candidate is meant to reach, and whether it did."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from .analysis import Metric, Suite
from .fio import WORKLOADS


@dataclass(frozen=True)
class Goal:
    suite: str
    metric: str
    sense: Literal["at most", "at least"]
    limit: float = 1
    within_noise: bool = False
    """The limit gives way by the spread of the baseline's own rounds."""
    of_ratio: bool = True
    """Otherwise the limit is on the candidate's own value."""


@dataclass(frozen=True)
class Verdict:
    suite: str
    metric: str
    value: float
    sense: str
    limit: float
    met: bool


def _level(suite: str) -> Iterator[Goal]:
    for work in WORKLOADS:
        rate = "iops" if work.size == "4k" else "mib_per_s"
        yield Goal(suite, f"{work.name}/{rate}", "at least", within_noise=True)
        if work.depth == 32:
            yield Goal(suite, f"{work.name}/p99_us", "at most", within_noise=True)
    yield Goal(suite, "login/per_s", "at least", within_noise=True)


def _each_way(metric: str) -> list[str]:
    return [f"read-{metric}", f"write-{metric}"]


GOALS = [
    *(Goal("rxe", m, "at most", 0.6) for m in _each_way("4k-32/target_and_lio_ns")),
    *(Goal("rxe", m, "at most", 0.5) for m in _each_way("256k-8/target_and_lio_ns")),
    *(
        Goal("rxe", m, "at least", 1.05)
        for m in _each_way("4k-1/iops") + _each_way("4k-32/iops")
    ),
    *(
        Goal("rxe", m, "at least", within_noise=True)
        for m in _each_way("256k-8/mib_per_s") + _each_way("1m-4/mib_per_s")
    ),
    *(Goal("rxe", m, "at most") for m in _each_way("4k-32/p99_us")),
    Goal("rxe", "idle-10/target_kib", "at most", 0.25),
    Goal("rxe", "login/target_and_lio_ns", "at most", 0.5),
    # Linear growth is 1. The rest allows for noise in the two figures divided.
    Goal("sessions", "growth/target_kib", "at most", 1.1, of_ratio=False),
    Goal("sessions", "growth/login_ms", "at most", 1.1, of_ratio=False),
    # A quiet session's command waits no longer than one of the busy session's.
    Goal("sessions", "sharing/quiet_share", "at least", of_ratio=False),
    *_level("siw"),
    *_level("wall"),
    *_level("hosts"),
]


def judge(goal: Goal, metric: Metric) -> Verdict | None:
    value = metric.ratio if goal.of_ratio else metric.medians[1]
    if value is None:
        return None
    slack = metric.spread(0) if goal.within_noise else 0
    if goal.sense == "at most":
        limit = goal.limit + slack
        met = value <= limit
    else:
        limit = goal.limit - slack
        met = value >= limit
    return Verdict(
        goal.suite, goal.metric, round(value, 3), goal.sense, round(limit, 3), met
    )


def verdicts(suites: dict[str, Suite]) -> list[Verdict]:
    """On the goals that were measured."""
    judged = (
        judge(goal, suites[goal.suite].metrics[goal.metric])
        for goal in GOALS
        if goal.suite in suites and goal.metric in suites[goal.suite].metrics
    )
    return [verdict for verdict in judged if verdict]
