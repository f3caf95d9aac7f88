"""What a comparison is grouped and ranked by: the keys that were asked for, or those that fit the sweep."""

import difflib
import re
from collections.abc import Iterable, Sequence

from hub.analysis import ranking
from hub.analysis.measurements import Measured
from hub.analysis.ranking import ComparedRun, figure_value
from hub.analysis.settings import SPELLINGS, in_names, setting, short_name
from hub.errors import HubError
from parsers.model.schema import METRICS

# Sweeps of these alone are after speed.
_OF_SPEED = {"tp", "pp", "dp", "cp", "ep", "zero", "mbs", "world_size", "gpu"}
# And sweeps of these alone cannot be.
_OF_LEARNING = re.compile(r"(?:^|[_.])(?:lr|learning_rate|seed|warmup|decay|beta\d?|eps|epsilon|coef|alpha)(?:$|[_.])")
_MOST_NAMED = 12


def listed(group_by: str | Iterable[str]) -> list[str]:
    given = ",".join([group_by] if isinstance(group_by, str) else group_by)
    return list(dict.fromkeys(filter(None, map(str.strip, given.split(",")))))


def only_in_names(table: list[ComparedRun]) -> dict[str, list[float | None]]:
    found = in_names([row.name for row in table])
    return {key: values for key, values in found.items() if key not in ranking.FIGURES and not _is_setting(key, table)}


def add_named(asked: list[str], table: list[ComparedRun]) -> list[str]:
    """Only those that are asked for: `llama3` and `job7` are no settings."""
    named = {key: values for key, values in only_in_names(table).items() if key in asked}
    for key, values in named.items():
        for row, value in zip(table, values, strict=True):
            if value is not None:
                row.whole_config = row.whole_config | {key: value}  # a copy, since it is the run's own
    return list(named)


def check_settings(keys: list[str], table: list[ComparedRun]) -> None:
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


def sweeps_learning(table: Sequence[ComparedRun]) -> bool:
    """Whether the runs differ only in settings that leave the speed alone, such as the learning rate."""
    return bool(table[0].settings) and all(map(_OF_LEARNING.search, table[0].settings))


def is_after_speed(group_keys: list[str], table: list[ComparedRun], by_sweep: bool) -> bool:
    is_of_speed = _OF_SPEED.issuperset(map(short_name, group_keys)) and not (by_sweep and sweeps_learning(table))
    return is_of_speed and first_known(ranking.SPEEDS, table) is not None


def common_reward(measured: list[Measured]) -> str | None:
    """The loss of an RL run says nothing of how good it is."""
    began = [one.overview for one in measured if one.steps_logged]
    validation = {brief.roles.get("eval_reward") for brief in began}
    if len(validation) == 1 and None not in validation:
        return validation.pop()
    return "reward" if began and all("reward" in brief.roles for brief in began) else None


def first_known(keys: Iterable[str], table: list[ComparedRun]) -> str | None:
    return next((key for key in keys if any(figure_value(row, key) is not None for row in table)), None)


def add_metric(key: str, table: list[ComparedRun], measured: list[Measured]) -> None:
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


def _is_setting(key: str, table: list[ComparedRun]) -> bool:
    return any(key in row.whole_config or setting(row.whole_config, key) is not None for row in table)


def _near(key: str, known: set[str]) -> str:
    holding = sorted((name for name in sorted(known) if len(key) > 2 and key.lower() in name.lower()), key=len)
    near = list(dict.fromkeys([*difflib.get_close_matches(key, known, cutoff=0.7), *holding]))[:3]
    return f" (did you mean {' or '.join(near)}?)" if near else ""
