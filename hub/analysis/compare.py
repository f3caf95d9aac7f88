"""A sweep table, and how closely two runs' losses agree."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hub.analysis import attempts, speed
from hub.analysis.columns import Columns, load, tokens
from hub.analysis.flops import CONVENTION
from hub.analysis.gpu_load import gpu_load
from hub.analysis.overview import overview
from hub.store.reader import Run
from hub.words import spell
from parsers.model.config import CANONICAL
from parsers.model.records import Config
from parsers.model.schema import Array

_PARTED = 1e-3  # of the loss: well above the console's rounding and the noise of another summation order
_COLUMNS = ("loss", "consumed_samples", "consumed_tokens", *attempts.COLUMNS, *speed.COLUMNS)
_MOST_SETTINGS = 6
_SHORT = {
    "tensor_model_parallel_size": "tp",
    "pipeline_model_parallel_size": "pp",
    "data_parallel_size": "dp",
    "micro_batch_size": "mbs",
    "global_batch_size": "gbs",
}
_WORDED: dict[str, tuple[str, Callable[[Any], str]]] = {
    "tokens_per_s_per_gpu": ("tokens/s/GPU", lambda value: f"{value:,.0f}"),
    "mfu": ("MFU", spell.percent),
    "step_time_s": ("step time", spell.duration),
    "peak_memory_gib": ("peak memory", lambda value: f"{value:.3g} GiB"),
    "loss_at_equal_tokens": ("", spell.number),
    "loss": ("last loss", spell.number),
    "steps_to_target": ("steps to target", spell.whole),
    "tokens_to_target": ("tokens to target", spell.count),
    "time_to_target_s": ("time to target", spell.duration),
    "status": ("status", str),
    "cause": ("cause", str),
}


@dataclass
class Agreement:
    common_steps: int
    max_difference: float | None
    max_at_step: int | None
    mean_difference: float | None
    part_at_step: int | None  # the first at which the losses differ by more than 0.1%


@dataclass
class Comparison:
    runs: list[dict[str, Any]]  # the fastest first; each has `config`, the settings that differ
    equal_tokens: float | None
    difference: Agreement | None
    order: list[str]  # the runs' names as they were given
    estimated: list[str]  # the runs whose step time is an estimate

    def flat(self) -> list[list[Any]]:
        """A header, and a row for each run."""
        rows = [[("run", row["name"]), *row["config"].items(), *list(row.items())[2:]] for row in self.runs]
        return [[key for key, _ in rows[0]], *([value for _, value in row] for row in rows)]

    def settings(self) -> dict[str, list[Any]]:
        """The differing settings to show people: of those that vary together, just the one with the shortest name."""
        distinct: dict[str, tuple[str, list[Any]]] = {}
        for key in sorted(self.runs[0]["config"], key=len):
            values = [row["config"][key] for row in self.runs]
            distinct.setdefault(repr(values), (key, values))
        return dict(sorted(distinct.values(), key=lambda pair: _obscurity(*pair)))

    def worded(self) -> tuple[list[str], list[list[str]]]:
        settings = dict(list(self.settings().items())[:_MOST_SETTINGS])
        shown = {key: how for key, how in _WORDED.items() if key in self.runs[0]}
        at_equal = f"loss at {spell.count(self.equal_tokens)} tokens"
        rows = [
            [
                row["name"],
                *(spell.MISSING if values[index] is None else str(values[index])[:24] for values in settings.values()),
                *(spell.MISSING if row[key] is None else word(row[key]) for key, (_, word) in shown.items()),
            ]
            for index, row in enumerate(self.runs)
        ]
        return [
            "run",
            *(_SHORT.get(key, key) for key in settings),
            *(head or at_equal for head, _ in shown.values()),
        ], rows

    def notes(self) -> list[str]:
        notes, hidden, agreed = [], list(self.settings())[_MOST_SETTINGS:], self.difference
        if hidden:
            notes.append(
                f"{spell.plural(len(hidden), 'more setting')} differ{'s' * (len(hidden) == 1)}: "
                f"{', '.join(hidden[:8])}{', …' * (len(hidden) > 8)}"
            )
        if any(row["mfu"] for row in self.runs):
            notes.append(f"Speeds are steady medians; MFU is by {CONVENTION}.")
        if self.estimated:
            notes.append(f"The speed of {', '.join(self.estimated)} rests on an estimated step time.")
        if agreed and agreed.common_steps:
            parting = (
                "they never differ"
                if agreed.part_at_step is None
                else f"they part at step {agreed.part_at_step:,}, first differing"
            )
            notes.append(
                f"Over {spell.plural(agreed.common_steps, 'common step')}, the losses differ by "
                f"{spell.number(agreed.mean_difference, 3)} "
                f"on average and {spell.number(agreed.max_difference, 3)} at most (step {agreed.max_at_step:,}); "
                f"{parting} by more than 0.1%."
            )
        elif agreed:
            notes.append("The two runs have a loss at no common step.")
        return notes


def _obscurity(key: str, values: list[Any]) -> tuple[bool, bool]:
    """What people sweep comes first, and long text last."""
    return any(len(str(value)) > 24 for value in values), key not in (*_SHORT, *_SHORT.values(), *CANONICAL, "lr")


def compare(runs: list[Run], target_loss: float | None = None, assumed: Config | None = None) -> Comparison:
    run_rows = [load(run, _COLUMNS).training() for run in runs]
    listings = [overview(run).listing() for run in runs]
    seen = [
        np.where(np.isfinite(rows["loss"]), tokens(rows, run.config), np.nan)
        for run, rows in zip(runs, run_rows, strict=True)
    ]
    reached = [
        (listing["status"] == "failed", np.nanmax(so_far, initial=0))
        for listing, so_far in zip(listings, seen, strict=True)
    ]
    # A run that died early must not pull the point of comparison back to its first steps.
    equal = min((pair for pair in reached if pair[1] > 0), default=(False, None))[1]
    settings, table = attempts.differences([run.config for run in runs]), []
    for index, (run, rows, listing, so_far) in enumerate(zip(runs, run_rows, listings, seen, strict=True)):
        pace, known = speed.steady_speed(rows, run.config | (assumed or {})), np.isfinite(so_far)
        at_equal = equal is not None and known.any() and so_far[known][0] <= equal <= so_far[known][-1]
        row = {
            "name": run.name,
            "config": {key: values[index] for key, values in settings.items()},
            "status": listing["status"],
            "last_step": listing["last_step"],
            **{name: getattr(pace, name) for name in ("tokens_per_s_per_gpu", "tokens_per_s", "step_time_s")},
            "mfu": pace.utilisation.mfu,
            "peak_memory_gib": gpu_load(run).peak_memory_gib,
            "loss": listing["loss"],
            "loss_at_equal_tokens": float(rows["loss"][so_far <= equal][-1]) if at_equal else None,
            "cause": listing["cause"] and listing["cause"]["kind"],
        }
        table.append(row if target_loss is None else row | _to_target(rows, so_far, target_loss))
    table.sort(
        key=lambda row: (
            row["status"] == "failed",
            -(row["tokens_per_s_per_gpu"] or 0),
            -(row["tokens_per_s"] or 0),
            row["step_time_s"] or math.inf,
        )
    )
    agreed = agreement(*run_rows) if len(run_rows) == 2 else None
    estimated = [run.name for run in runs if "step_time_s" in run.estimated]
    return Comparison(table, equal and float(equal), agreed, [run.name for run in runs], estimated)


def _to_target(rows: Columns, so_far: Array, target: float) -> dict[str, float | None]:
    """The time is that of training alone, and is known only for a log that starts at the beginning."""
    hits = np.flatnonzero((rows["loss"] <= target) & (rows["loss"] != 0))
    step = seen = seconds = None
    if len(hits):
        upto = slice(int(hits[0]) + 1)
        step, seen = int(rows["step"][hits[0]]), float(so_far[hits[0]])
        covered = np.diff(rows["step"], prepend=min(0, rows["step"][0] - 1))
        if covered[0] <= covered[1:].max(initial=covered[0] if len(covered) == 1 else 0):
            seconds = float((covered * rows["step_time_s"])[upto].sum())
    seen, seconds = (value if value is not None and math.isfinite(value) else None for value in (seen, seconds))
    return {"steps_to_target": step, "tokens_to_target": seen, "time_to_target_s": seconds}


def loss_difference(base: tuple[Array, Array], other: tuple[Array, Array]) -> tuple[Array, Array, Array]:
    """At the steps that both have: the steps, the other's loss less the base's, and the base's."""
    steps, mine, theirs = np.intersect1d(base[0], other[0], assume_unique=True, return_indices=True)
    with np.errstate(invalid="ignore"):
        return steps, other[1][theirs] - base[1][mine], base[1][mine]


def agreement(first: Columns, second: Columns) -> Agreement:
    curves = [(rows["step"][known := np.isfinite(rows["loss"])], rows["loss"][known]) for rows in (first, second)]
    steps, difference, base = loss_difference(curves[0], curves[1])
    if not len(steps):
        return Agreement(0, None, None, None, None)
    size = np.abs(difference)
    parted = steps[size > _PARTED * np.abs(base)]
    return Agreement(
        len(steps),
        float(size.max()),
        int(steps[size.argmax()]),
        float(size.mean()),
        int(parted[0]) if len(parted) else None,
    )
