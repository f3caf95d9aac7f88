"""A sweep table, and how closely two runs' losses agree."""

import difflib
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median_high

import numpy as np

from hub.analysis import ranking
from hub.analysis.columns import Columns
from hub.analysis.flops import utilisation
from hub.analysis.losses import true_losses
from hub.analysis.measurements import Measured, Measurements, ToTarget
from hub.analysis.ranking import ComparedRun, Group, Spread, figure_value
from hub.analysis.settings import SPELLINGS, column_names, differing, in_names, setting, short_name
from hub.errors import HubError
from hub.store.reader import Run
from parsers.model.records import Config
from parsers.model.schema import METRICS

__all__ = [
    "Agreement",
    "ComparedRun",
    "Comparison",
    "Group",
    "Measurements",
    "Spread",
    "ToTarget",
    "agreement",
    "compare",
    "default_baseline",
    "figure_value",
    "only_in_names",
    "sweeps_learning",
]

_PARTED = 1e-3  # of the loss: well above the console's rounding and the noise of another summation order
_STEADY_STEPS = 10
_FAR_SHORTER = 0.1  # of the median run
# Sweeps of these alone are after speed.
_OF_SPEED = {"tp", "pp", "dp", "cp", "ep", "zero", "mbs", "world_size", "gpu"}
# And sweeps of these alone cannot be.
_OF_LEARNING = re.compile(r"(?:^|[_.])(?:lr|learning_rate|seed|warmup|decay|beta\d?|eps|epsilon|coef|alpha)(?:$|[_.])")
_MOST_NAMED = 12


@dataclass
class Agreement:
    common_steps: int
    max_difference: float | None  # this and the mean are over the steps at which both losses are finite
    max_at_step: int | None
    mean_difference: float | None
    part_at_step: int | None  # the first at which the losses differ by more than 0.1%, or just one is finite
    non_finite_at_step: int | None = None  # the first at which just one is finite
    non_finite_run: int | None = None  # whose loss is not finite there: 0 for the first run, 1 for the second
    both_non_finite_steps: int = 0
    all_zero: bool = False  # as GRPO prints it, so that being equal proves nothing


@dataclass
class Comparison:
    runs: list[ComparedRun]  # the best first
    equal_tokens: float | None
    difference: Agreement | None
    order: list[str]  # the runs' names as they were given
    estimated: list[str]  # the runs whose step time is an estimate
    sort: str = ranking.SPEEDS[0]  # the key in force, after a `-` if it is reversed
    groups: list[Group] | None = None  # the best first
    from_names: list[str] = field(default_factory=list)  # the settings that only the runs' names give


def compare(
    runs: list[Run],
    target_loss: float | None = None,
    assumed: Config | None = None,
    *,
    sort: str | None = None,
    group_by: str | Iterable[str] = (),
    measurements: Measurements | None = None,
    sort_by_sweep: bool = False,
) -> Comparison:
    """Raises HubError for a key that none of the runs has.

    With `sort_by_sweep`, runs that differ only in how they learn are ranked by their result.
    """
    if not runs:
        raise HubError("There are no runs to compare; name some.")
    measured = list(map((measurements or Measurements()).of, runs))
    shortness = _too_short(measured)
    equal = _equal_tokens(measured, shortness)
    table = [_row(*pair, equal, target_loss, assumed or {}) for pair in zip(measured, shortness, strict=True)]
    keys = _listed(group_by)
    named = _add_named([*keys, (sort or "").removeprefix("-")], table)
    _add_settings(table)
    _check_settings(keys, table)
    is_after_speed = _OF_SPEED.issuperset(map(short_name, keys)) and not (sort_by_sweep and sweeps_learning(table))
    if not sort and not (is_after_speed and _first_known(ranking.SPEEDS, table)):
        sort = _common_reward(measured) or _first_known(("eval_loss", "loss"), table)
    if sort:
        _add_sort_metric(sort.removeprefix("-"), table, measured)
    table = ranking.ranked(table, sort) if sort else ranking.fastest_first(table)
    sort = sort or _first_known(ranking.SPEEDS, table) or ranking.SPEEDS[0]
    return Comparison(
        table,
        equal,
        agreement(*map(true_losses, runs)) if len(runs) == 2 else None,
        [run.name for run in runs],
        [run.name for run in runs if "step_time_s" in run.estimated],
        sort,
        ranking.grouped(table, keys, sort) if keys else None,
        named,
    )


def default_baseline(runs: Sequence[Run], measurements: Measurements | None = None) -> Run:
    """The first run that has a loss; if possible, one that did not diverge or die early, and is not too short."""
    measured = list(map((measurements or Measurements()).of, runs))
    early = max(one.steps_logged for one in measured) / 2
    flaws = [
        (
            not len(one.lows),
            not math.isfinite(one.overview.latest["loss"] or 0) or (one.has_fault and one.steps_logged < early),
            bool(short),
        )
        for one, short in zip(measured, _too_short(measured), strict=True)
    ]
    return runs[flaws.index(min(flaws))]


def sweeps_learning(table: Sequence[ComparedRun]) -> bool:
    """Whether the runs differ only in settings that leave the speed alone, such as the learning rate."""
    return bool(table[0].settings) and all(map(_OF_LEARNING.search, table[0].settings))


def _common_reward(measured: list[Measured]) -> str | None:
    """The loss of an RL run says nothing of how good it is."""
    began = [one.overview for one in measured if one.steps_logged]
    validation = {brief.roles.get("eval_reward") for brief in began}
    if len(validation) == 1 and None not in validation:
        return validation.pop()
    return "reward" if began and all("reward" in brief.roles for brief in began) else None


def _too_short(measured: list[Measured]) -> list[str | None]:
    """Judged against the others: in a sweep of five-step benchmarks, none is too short."""
    peers = [one for one in measured if one.steps_logged and not one.has_fault] or measured
    steady = min(_STEADY_STEPS, max(one.steps_logged for one in peers) / 2)
    usual_steps = median_high(one.overview.run.last_step or 0 for one in peers)
    usual_tokens = median_high(one.tokens_reached for one in peers)

    def why(one: Measured) -> str | None:
        if not one.steps_logged:
            return None
        if one.steps_logged < steady:
            return ranking.UNSTEADY
        # A larger batch gets as far in fewer steps.
        has_few_tokens = not usual_tokens or one.tokens_reached < _FAR_SHORTER * usual_tokens
        has_few_steps = (one.overview.run.last_step or 0) < _FAR_SHORTER * usual_steps
        return ranking.FAR_SHORTER if has_few_steps and has_few_tokens else None

    return list(map(why, measured))


def _equal_tokens(measured: list[Measured], shortness: list[str | None]) -> float | None:
    """A run that died or has barely begun must not pull the point of comparison back to its first steps."""
    reached = sorted(
        (one.has_fault, short == ranking.UNSTEADY, bool(short), tokens)
        for one, short in zip(measured, shortness, strict=True)
        if (tokens := one.tokens_reached)
    )
    sound = [tokens for has_fault, is_unsteady, _, tokens in reached if not has_fault and not is_unsteady]
    if len(sound) == 2:  # a young run beside a long one, which would otherwise be compared with nothing
        return min(sound)
    return reached[0][-1] if reached else None


def _row(one: Measured, short: str | None, equal: float | None, target: float | None, assumed: Config) -> ComparedRun:
    run, pace, blame = one.overview.run, one.speed, one.overview.pulse.blame
    used = utilisation(run.config | assumed, pace.tokens_per_s_per_gpu) if assumed else pace.utilisation
    return ComparedRun(
        name=run.name,
        config={},
        status=one.overview.status(),
        last_step=run.last_step,
        tokens_per_s_per_gpu=pace.tokens_per_s_per_gpu,
        tokens_per_s=pace.tokens_per_s,
        step_time_s=pace.step_time_s,
        mfu=used.mfu,
        peak_memory_gib=one.peak_memory_gib,
        loss=one.overview.latest["loss"],
        loss_at_equal_tokens=one.loss_at(equal),
        cause=blame.kind if blame else None,
        ended_by=blame.ended_by if blame else None,
        to_target=None if target is None else one.to_target(target),
        eval_loss=one.overview.figure("eval_loss"),
        too_short=short,
        whole_config=run.config,
    )


def _add_settings(table: list[ComparedRun]) -> None:
    names = column_names([row.whole_config for row in table])
    renamed = [{names[key]: value for key, value in row.whole_config.items()} for row in table]
    found = differing(renamed, [row.last_step is not None for row in table])
    spelled = [key for key, name in names.items() if name in found]
    for index, row in enumerate(table):
        row.settings = {name: values[index] for name, values in found.items()}
        row.config = {key: row.whole_config.get(key) for key in spelled}


def _first_known(keys: Iterable[str], table: list[ComparedRun]) -> str | None:
    return next((key for key in keys if any(figure_value(row, key) is not None for row in table)), None)


def _is_setting(key: str, table: list[ComparedRun]) -> bool:
    return any(key in row.whole_config or setting(row.whole_config, key) is not None for row in table)


def _listed(group_by: str | Iterable[str]) -> list[str]:
    given = ",".join([group_by] if isinstance(group_by, str) else group_by)
    return list(dict.fromkeys(filter(None, map(str.strip, given.split(",")))))


def only_in_names(table: list[ComparedRun]) -> dict[str, list[float | None]]:
    found = in_names([row.name for row in table])
    return {key: values for key, values in found.items() if key not in ranking.FIGURES and not _is_setting(key, table)}


def _add_named(asked: list[str], table: list[ComparedRun]) -> list[str]:
    """Only those that are asked for: `llama3` and `job7` are no settings."""
    named = {key: values for key, values in only_in_names(table).items() if key in asked}
    for index, row in enumerate(table):
        row.whole_config = row.whole_config | {k: each[index] for k, each in named.items() if each[index] is not None}
    return list(named)


def _check_settings(keys: list[str], table: list[ComparedRun]) -> None:
    for key in keys:
        if not _is_setting(key, table):
            choices = [*sorted(table[0].settings, key=lambda name: name not in SPELLINGS), *only_in_names(table)]
            more = f" and {len(choices) - _MOST_NAMED} more" * (len(choices) > _MOST_NAMED)
            offer = f"they differ in {', '.join(choices[:_MOST_NAMED])}{more}" if choices else "no setting differs"
            near = _near(key, {name for row in table for name in row.whole_config})
            raise HubError(
                f"None of these runs has a setting {key}{near}, and {offer}; "
                f"record it with `trainhub set RUN {key}=VALUE`."
            )


def _add_sort_metric(key: str, table: list[ComparedRun], measured: list[Measured]) -> None:
    """A key is a figure, or else a setting, or else a metric: `lr` is the one that was set, if a log says."""
    if key in ranking.TO_TARGET and not table[0].to_target:
        raise HubError(f"Sorting by {key} needs a target; give one with --target-loss.")
    figures = [*ranking.FIGURES, *ranking.TO_TARGET, *ranking.TEXTS]
    if key in figures or _is_setting(key.removeprefix(ranking.SETTING), table):
        return
    for row, one in zip(table, measured, strict=True):
        brief = one.overview
        row.metrics[key] = brief.figure(key if brief.score(key) else brief.roles.get(key, key))
    if all(row.metrics[key] is None for row in table):
        metrics = {*METRICS, *(name for one in measured for name in one.overview.run.extra_metrics)}
        raise HubError(
            f"None of these runs has a figure, metric or setting {key}"
            f"{_near(key, {*figures, *metrics, *table[0].settings} - {key})}; "
            "sort by one such as tokens_per_s, mfu, loss or eval_loss."
        )


def _near(key: str, known: set[str]) -> str:
    holding = sorted((name for name in sorted(known) if len(key) > 2 and key.lower() in name.lower()), key=len)
    near = list(dict.fromkeys([*difflib.get_close_matches(key, known, cutoff=0.7), *holding]))[:3]
    return f" (did you mean {' or '.join(near)}?)" if near else ""


def agreement(first: Columns, second: Columns) -> Agreement:
    """Of two runs' `true_losses`. Where neither loss is finite, they do not differ."""
    steps, mine, theirs = np.intersect1d(first["step"], second["step"], assume_unique=True, return_indices=True)
    base, other = first["loss"][mine], second["loss"][theirs]
    both, just_one = np.isfinite(base) & np.isfinite(other), np.isfinite(base) != np.isfinite(other)
    size = np.abs(other[both] - base[both])
    parted = np.append(steps[both][size > _PARTED * np.abs(base[both])], steps[just_one])
    return Agreement(
        common_steps=len(steps),
        max_difference=float(size.max()) if len(size) else None,
        max_at_step=int(steps[both][size.argmax()]) if len(size) else None,
        mean_difference=float(size.mean()) if len(size) else None,
        part_at_step=int(parted.min()) if len(parted) else None,
        non_finite_at_step=int(steps[just_one][0]) if just_one.any() else None,
        non_finite_run=int(np.isfinite(base[just_one][0])) if just_one.any() else None,
        both_non_finite_steps=int(np.count_nonzero(~both & ~just_one)),
        all_zero=bool(both.any() and not (base[both].any() or other[both].any())),
    )
