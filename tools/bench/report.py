# SPDX-License-Identifier: GPL-2.0
"""The results as text and as JSON."""

import json
import re
from collections.abc import Iterator

from . import chart
from .analysis import Metric, Suite

LABELS = {
    "iops": "IOPS",
    "mib_per_s": "MiB/s",
    "p50_us": "median latency, us",
    "p99_us": "99th percentile latency, us",
    "cpu_ns": "whole host, {cpu}",
    "packets": "packets per I/O",
    "retransmissions": "retransmissions per I/O",
    "target_ns": "  target",
    "lio_ns": "  LIO",
    "backstore_ns": "  backstore",
    "driver_ns": "  RDMA driver",
    "initiator_ns": "  initiator",
    "scheduler_ns": "  scheduler",
    "other_ns": "  other",
    "target_and_lio_ns": "target and LIO, {cpu}",
    "with_backstore_ns": "  with the backstore",
    "disk_share": "share of the disk's own",
    "kept": "share of its IOPS alone",
    "slow_iops": "the slow LUN's IOPS meanwhile",
    "samples": "samples",
    "cut_stacks": "  not fully unwound",
    "per_s": "logins per second",
    "target_kib": "target's memory per login, KiB",
    "host_kib": "whole host's, KiB",
    "login_ms": "time per login, ms",
    "busy_iops": "busy sessions, IOPS",
    "all_iops": "all sessions, IOPS",
    "quiet_iops": "slowest quiet session, IOPS",
    "quiet_p99_us": "  99th percentile latency, us",
    "quiet_share": "  over one slot of the busy one",
}

CHARTED = {
    "{cpu}, 4 KiB read": "read-4k-32/target_and_lio_ns",
    "{cpu}, 4 KiB write": "write-4k-32/target_and_lio_ns",
    "{cpu}, 256 KiB read": "read-256k-8/target_and_lio_ns",
    "{cpu}, 256 KiB write": "write-256k-8/target_and_lio_ns",
    "{cpu}, login and logout": "login/target_and_lio_ns",
    "Memory, idle login": "idle-10/target_kib",
    "IOPS, 4 KiB read, depth 1": "read-4k-1/iops",
    "IOPS, 4 KiB write, depth 1": "write-4k-1/iops",
    "IOPS, 4 KiB read, depth 32": "read-4k-32/iops",
    "IOPS, 4 KiB write, depth 32": "write-4k-32/iops",
}


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def setting(suite: Suite) -> str:
    env = suite.environment
    machine = (
        "emulated guest"
        if env["emulated"]
        else f"virtualization: {env['virtualization']}"
    )
    clock = "1 ns = 1 instruction" if env["clock"] == "instructions" else "wall time"
    return (
        f"{env['device']} ({env['driver']}), MTU {env['mtu']}, Linux {env['kernel']}, "
        f"{env['cpus']} CPU{'s' * (env['cpus'] > 1)}, {machine}, {clock}"
    )


def _row(label: str, metric: Metric) -> str:
    sides = "".join(
        f"{number(metric.medians[side]):>13} ±{metric.spread(side):<4.0%}"
        for side in (0, 1)
    )
    ratio = "-" if metric.ratio is None else f"{metric.ratio:.2f}"
    return f"  {label:<34}{sides}{ratio:>7}"


def _suite(name: str, suite: Suite, top: int) -> Iterator[str]:
    targets = suite.plan["targets"]
    cpu = "instructions" if suite.environment["clock"] == "instructions" else "CPU ns"
    yield f"== {name}: {setting(suite)}"
    if suite.plan["measures"] not in (["connect"], ["peers"]):
        yield f"Initiator in {suite.environment['initiator']}."
    yield f"Medians of {suite.plan['rounds']} rounds, ± half their range."
    heading = None
    for key, metric in suite.metrics.items():
        measure, quantity = key.split("/")
        if measure != heading:
            heading = measure
            yield f"\n{measure:<36}{targets[0]:>13}{targets[1]:>19}{'ratio':>13}"
        label = LABELS[quantity].format(cpu=cpu)
        yield _row(
            label.split(",")[0] + ", 100:10" if measure == "growth" else label, metric
        )
    for measure, sides in suite.functions.items() if top else ():
        for target, functions in zip(targets, sides, strict=True):
            yield f"\n{measure}, {target}: {cpu} by function > helper that it reached"
            for function, cost in list(functions.items())[:top]:
                yield f"{number(cost):>12}  {function}"
    yield ""


def text(suites: dict[str, Suite], top: int) -> str:
    lines = [
        line for name, suite in suites.items() for line in _suite(name, suite, top)
    ]
    return "\n".join(lines)


def draw(suite: Suite) -> str:
    """The main figures, as multiples of the baseline's."""
    baseline, candidate = suite.plan["targets"]
    cpu = "Instructions" if suite.environment["clock"] == "instructions" else "CPU time"
    ratios = {
        label.format(cpu=cpu): (1, ratio)
        for label, key in CHARTED.items()
        if key in suite.metrics and (ratio := suite.metrics[key].ratio)
    }
    title = f"{candidate} against {baseline}; {cpu.lower()} in the target and LIO"
    return chart.bars(f"{title}\n{setting(suite)}", (baseline, candidate), ratios)


def to_json(suites: dict[str, Suite]) -> str:
    results = {
        "suites": {
            name: {
                "plan": suite.plan,
                "environment": suite.environment,
                "metrics": {
                    key: {
                        "ratio": metric.ratio and round(metric.ratio, 3),
                        "medians": [float(f"{value:.5g}") for value in metric.medians],
                        "rounds": metric.rounds,
                    }
                    for key, metric in suite.metrics.items()
                },
                "functions": suite.functions,
            }
            for name, suite in suites.items()
        },
    }
    # Each list of numbers stays on one line.
    numbers = re.compile(r"\[\n[-+\d\s.,e]+\]")
    indented = json.dumps(results, indent=1)
    return numbers.sub(lambda found: json.dumps(json.loads(found[0])), indented) + "\n"
