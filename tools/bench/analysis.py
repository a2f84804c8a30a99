# SPDX-License-Identifier: GPL-2.0
"""Turns the saved turns of a suite into medians, ratios and profiles."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from statistics import median
from typing import Any

from . import layers, perf
from .measure import FEW, MANY
from .perf import Stack
from .shell import BenchError

KEPT_FUNCTIONS = 40


@dataclass(frozen=True)
class Metric:
    rounds: tuple[list[float], list[float]]
    """The baseline's values and the candidate's."""

    @property
    def medians(self) -> tuple[float, float]:
        return median(self.rounds[0]), median(self.rounds[1])

    @property
    def ratio(self) -> float | None:
        baseline, candidate = self.medians
        return candidate / baseline if baseline else None

    def spread(self, side: int) -> float:
        """Half the range of one target's rounds, as a fraction of their median."""
        values, middle = self.rounds[side], self.medians[side]
        return (max(values) - min(values)) / 2 / abs(middle) if middle else 0


@dataclass(frozen=True)
class Suite:
    plan: dict[str, Any]
    environment: dict[str, Any]
    metrics: dict[str, Metric]
    functions: dict[str, list[dict[str, float]]]
    """For each profile and each target, the costliest functions of the target and LIO."""


@dataclass(frozen=True)
class Samples:
    """One target's profile in one round, without the idle samples."""

    side: int
    stacks: Counter[Stack]
    operations: int

    @property
    def per_operation(self) -> float:
        return self.stacks.total() / self.operations


def split(
    samples: Samples, measure: str, driver: str, sample_ns: float
) -> tuple[dict[str, float], dict[str, float]]:
    """The cost of one operation in each layer, and in the target's and LIO's functions."""
    charge = layers.charge_login if measure == "login" else layers.charge_io
    values = dict.fromkeys((f"{layer}_ns" for layer in layers.LAYERS), 0.0)
    functions: dict[str, float] = defaultdict(float)
    for stack, count in samples.stacks.items():
        layer, frame = charge(stack, driver)
        cost = count * sample_ns / samples.operations
        values[f"{layer}_ns"] += cost
        if layer in ("target", "lio"):
            helper = "" if frame == stack[0] else f" > {stack[0].function}"
            functions[f"{layer}: {frame.function}{helper}"] += cost
    values["target_and_lio_ns"] = values["target_ns"] + values["lio_ns"]
    values["with_backstore_ns"] = values["target_and_lio_ns"] + values["backstore_ns"]
    values["samples"] = samples.stacks.total()
    values["cut_stacks"] = sum(
        n for s, n in samples.stacks.items() if not layers.is_whole(s)
    )
    return values, functions


def growth(values: dict[str, float]) -> dict[str, float]:
    """The cost of a session among many, over its cost among few. Linear growth gives 1."""
    return {
        f"growth/{name}": values[f"idle-{MANY}/{name}"] / values[f"idle-{FEW}/{name}"]
        for name in ("target_kib", "login_ms")
        if f"idle-{MANY}/{name}" in values
    }


def _costliest(functions: dict[str, float]) -> dict[str, float]:
    names = sorted(functions, key=lambda name: -functions[name])[:KEPT_FUNCTIONS]
    return {
        plain: round(functions[name], 1)
        for name, plain in zip(names, perf.demangle(names), strict=True)
    }


def _profiles(directory: Path, turns: list[Any]) -> dict[str, list[Samples]]:
    profiles = defaultdict(list)
    for turn in turns:
        for measure, profile in turn["profiles"].items():
            symbols = perf.Symbols((directory / profile["symbols"]).read_text())
            stacks = perf.read(directory / profile["data"], symbols)
            busy = Counter(
                {stack: n for stack, n in stacks.items() if not layers.is_idle(stack)}
            )
            if not busy or not profile["operations"]:
                raise BenchError(f"the profile {profile['data']} caught no work")
            profiles[measure].append(Samples(turn["side"], busy, profile["operations"]))
    return profiles


def _sample_worth(
    profiled: dict[str, list[Samples]], metrics: dict[str, Metric]
) -> float | None:
    """The CPU time that one sample stands for.

    Part of each period goes to the sampler itself, so this comes from the same I/O
    run without it. It is one figure for both targets, and cancels in a ratio.
    """
    estimates = [
        cost / samples.per_operation
        for measure, profiles in profiled.items()
        if measure != "login"
        for cost in chain(*metrics[f"{measure}/cpu_ns"].rounds)
        for samples in profiles
    ]
    return median(estimates) if estimates else None


def analyse(directory: Path) -> Suite:
    saved = json.loads((directory / "turns.json").read_text())
    plan, environment = saved["plan"], saved["environment"]
    metrics: dict[str, Metric] = defaultdict(lambda: Metric(([], [])))

    def add(side: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            metrics[name].rounds[side].append(float(f"{value:.5g}"))

    for turn in saved["turns"]:
        add(turn["side"], turn["values"] | growth(turn["values"]))

    functions = {}
    profiled = _profiles(directory, saved["turns"])
    sample_ns = _sample_worth(profiled, metrics) or plan["period"]
    for measure, profiles in profiled.items():
        sides: list[dict[str, float]] = [defaultdict(float), defaultdict(float)]
        for samples in profiles:
            costs, by_function = split(
                samples, measure, environment["driver"], sample_ns
            )
            add(
                samples.side,
                {f"{measure}/{name}": value for name, value in costs.items()},
            )
            for name, value in by_function.items():
                sides[samples.side][name] += value / plan["rounds"]
        functions[measure] = list(map(_costliest, sides))

    measures = [key.split("/")[0] for key in metrics]
    grouped = sorted(metrics, key=lambda key: measures.index(key.split("/")[0]))
    return Suite(plan, environment, {key: metrics[key] for key in grouped}, functions)
