"""The runs of a comparison in order, and the means of their groups."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hub.analysis.cause import FAULT
from hub.analysis.measurements import ToTarget
from hub.analysis.scores import lower_is_better
from hub.analysis.settings import identity, setting
from hub.store.file_names import natural
from parsers.model.records import Config

SPEEDS = ("tokens_per_s_per_gpu", "tokens_per_s", "step_time_s", "mfu")
FIGURES = ("last_step", *SPEEDS, "peak_memory_gib", "loss", "loss_at_equal_tokens", "eval_loss")
TO_TARGET = ("steps_to_target", "tokens_to_target", "time_to_target_s")
TEXTS = ("name", "status", "cause", "ended_by")
SETTING = "config."  # before a key, it says that the setting is meant, and not a figure of that name
UNSTEADY, FAR_SHORTER = "unsteady", "far_shorter"


@dataclass
class ComparedRun:
    name: str
    config: Config  # the settings that differ, as the logs spell them
    status: str
    last_step: int | None
    tokens_per_s_per_gpu: float | None
    tokens_per_s: float | None
    step_time_s: float | None
    mfu: float | None
    peak_memory_gib: float | None
    loss: float | None
    loss_at_equal_tokens: float | None
    cause: str | None
    ended_by: str | None
    to_target: ToTarget | None  # if a target was given
    eval_loss: float | None = None  # the best
    too_short: str | None = None  # UNSTEADY or FAR_SHORTER
    metrics: dict[str, float | None] = field(default_factory=dict)  # one that was sorted by, if it is no figure
    settings: Config = field(default_factory=dict)  # the settings that differ, each under one name
    whole_config: Config = field(default_factory=dict)

    @property
    def is_broken(self) -> bool:
        """Whether it died of a fault, or its loss is no longer finite."""
        return self.ended_by == FAULT or (self.loss is not None and not math.isfinite(self.loss))


@dataclass(frozen=True)
class Spread:
    mean: float | None
    sd: float | None  # the sample's; None for one run
    n: int  # the runs that count and have the figure


@dataclass
class Group:
    config: Config
    runs: list[str]
    left_out: list[str]  # those of `runs` that are in no mean
    figures: dict[str, Spread]


def figures(run: ComparedRun) -> dict[str, Any]:
    return {key: getattr(run, key) for key in FIGURES} | (vars(run.to_target) if run.to_target else {}) | run.metrics


def value_of(run: ComparedRun, key: str) -> Any:
    """A figure, a metric that was sorted by, or a setting."""
    if key in FIGURES or key in TEXTS:
        return getattr(run, key)
    if key in TO_TARGET:
        return getattr(run.to_target, key, None)
    return run.metrics[key] if key in run.metrics else setting(run.whole_config, key.removeprefix(SETTING))


def figure_value(run: ComparedRun, key: str) -> float | None:
    """None also for what is not a finite number."""
    value = value_of(run, key.removeprefix("-"))
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def is_ascending(sort: str, run: ComparedRun) -> bool:
    """Figures go best first, and settings and text smallest first; `-KEY` reverses either."""
    key = sort.removeprefix("-")
    return (lower_is_better(key) if key in figures(run) else True) != sort.startswith("-")


def fastest_first(runs: Sequence[ComparedRun]) -> list[ComparedRun]:
    def slowness(run: ComparedRun) -> tuple[float, ...]:
        return (
            run.ended_by == FAULT,
            bool(run.too_short),
            -(run.tokens_per_s_per_gpu or 0),
            -(run.tokens_per_s or 0),
            run.step_time_s or math.inf,
        )

    return sorted(runs, key=slowness)


def ranked(runs: Sequence[ComparedRun], sort: str) -> list[ComparedRun]:
    """Ties go by speed. Runs with no value come last, and before them those whose speed cannot be relied on."""
    key = sort.removeprefix("-")

    def has_value(run: ComparedRun) -> bool:
        return isinstance(value_of(run, key), str) or figure_value(run, key) is not None

    def size(run: ComparedRun) -> tuple[bool, Any]:
        value = value_of(run, key)
        return (True, natural(value)) if isinstance(value, str) else (False, value)

    runs = fastest_first(runs)
    having = sorted(filter(has_value, runs), key=size, reverse=not is_ascending(sort, runs[0]))
    if key in SPEEDS:
        having.sort(key=lambda run: (run.ended_by == FAULT, bool(run.too_short)))
    return having + [run for run in runs if not has_value(run)]


def grouped(runs: Sequence[ComparedRun], keys: Sequence[str], sort: str) -> list[Group]:
    """Best mean first; by a setting or by text, in the order of `runs`."""
    members: dict[tuple[object, ...], list[ComparedRun]] = {}
    for run in runs:
        members.setdefault(tuple(identity(setting(run.whole_config, key)) for key in keys), []).append(run)
    groups = [_group(group, keys) for group in members.values()]
    key, sign = sort.removeprefix("-"), 1 if is_ascending(sort, runs[0]) else -1
    if key not in figures(runs[0]):
        return groups
    reliable = {run.name for run in runs if not run.too_short and not run.is_broken}

    def place(group: Group) -> tuple[bool, bool, float]:
        mean = group.figures[key].mean
        return mean is None, key in SPEEDS and reliable.isdisjoint(group.runs), sign * (mean or 0)

    return sorted(groups, key=place)


def _group(runs: list[ComparedRun], keys: Sequence[str]) -> Group:
    """A broken run never counts, and one that is too short only among its like."""
    unbroken = [run for run in runs if not run.is_broken]
    counted = {run.name: run for run in [run for run in unbroken if not run.too_short] or unbroken}
    return Group(
        {key: setting(runs[0].whole_config, key) for key in keys},
        [run.name for run in runs],
        [run.name for run in runs if run.name not in counted],
        {key: _spread([figure_value(run, key) for run in counted.values()]) for key in figures(runs[0])},
    )


def _spread(values: list[float | None]) -> Spread:
    known = [value for value in values if value is not None]
    return Spread(
        statistics.mean(known) if known else None, statistics.stdev(known) if len(known) > 1 else None, len(known)
    )
