"""Each attempt's story, and how the run's time divides. A log with no clock gets no figure."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np

from hub.analysis.cause import Blame, blame_for
from hub.analysis.changes import changes
from hub.analysis.columns import Columns, median
from hub.analysis.status import is_finished
from hub.store.attempt import RunAttempt
from hub.store.file_names import job_id
from hub.store.reader import Run
from parsers.model.records import Config
from parsers.model.schema import Array
from parsers.model.times import to_datetime

COLUMNS = ("superseded", "timestamp", "step_time_s")
# Settings that differ between any two runs without making them other experiments.
INCIDENTAL = re.compile(
    r"(?:^|_)(?:rank|port|addr|endpoint|id|dir|path|name|iteration|curr_iteration|consumed_\w+|save|load|host\w*)$"
    r"|^(?:wandb|tensorboard|monitor|nebula|resume|note)"
)


@dataclass
class AttemptStory:
    attempt: int
    start: datetime | None
    end: datetime | None
    first_step: int | None
    last_step: int | None
    resumed_from: int | None
    last_checkpoint: int | None
    redone_steps: int
    finished: bool
    blame: Blame | None
    changes: dict[str, list[Any]]  # setting -> [before, now]
    # Seconds. `down` is the wait before this attempt.
    time: dict[str, float] | None
    stage: int
    job_id: str | None  # the scheduler's
    path: str  # of the file that tells of it
    run: str  # in a chain, the job's own


def differences(configs: list[Config]) -> dict[str, list[Any]]:
    """The settings on which those configs that have them disagree."""
    keys = dict.fromkeys(key for config in configs for key in config if not INCIDENTAL.search(key))
    return {
        key: [config.get(key) for config in configs]
        for key in keys
        if len({repr(config[key]) for config in configs if key in config}) > 1
    }


def stories(run: Run, rows: Columns) -> list[AttemptStory]:
    """`rows` includes the superseded ones."""
    rows, so_far = rows.training(), list[AttemptStory]()
    for attempt in run.attempts:
        record, before = attempt.record, so_far[-1] if so_far else None
        mine = rows.where(slice(*rows["attempt"].searchsorted([attempt.number, attempt.number + 1])))
        mine = mine.where(slice(mine["step"].searchsorted(record.steps.first or 0), None))  # a state has earlier ones
        covered = _steps_covered(attempt, mine["step"])
        blame, seconds = blame_for(attempt), _durations(mine, covered)
        start, end = _span(attempt, mine, seconds, ended=bool(blame or record.end.finished))
        time = None
        is_redone = (mine["step"] > attempt.redone_after) | (mine["step"] <= attempt.floor)
        if start is not None and end is not None and np.isfinite(seconds).all():
            redone, useful = float(seconds[is_redone].sum()), float(seconds[~is_redone].sum())
            began = mine["timestamp"][0] - seconds[0] if len(mine) else end
            spare = max(end - start - useful - redone, 0)
            startup = min(max(began - start, 0), spare) if np.isfinite(began) else 0.0
            down = max(start - (before.end - to_datetime(0)).total_seconds(), 0) if before and before.end else 0.0
            time = {"useful": useful, "redone": redone, "down": down, "startup": startup, "other": spare - startup}
        so_far.append(
            AttemptStory(
                attempt.number,
                None if start is None else to_datetime(round(start * 1e6)),
                None if end is None else to_datetime(round(end * 1e6)),
                record.steps.first,
                record.steps.last,
                record.start.loaded,
                record.end.checkpoint,
                _redone(attempt, int(covered[is_redone].sum())),
                is_finished(attempt),
                blame,
                changes(run, attempt),
                time,
                attempt.stage,
                _job_id(attempt),
                attempt.source.path,
                run.owners.get(attempt.source.id, run).name,
            )
        )
    return so_far


def _job_id(attempt: RunAttempt) -> str | None:
    named = (job_id(piece.source.path) for piece in attempt.pieces if not piece.source.is_history)
    stated = attempt.record.config.get("job_id")
    return next(filter(None, named), None if stated is None else str(stated))


def since_fresh_start(stories: list[AttemptStory]) -> list[AttemptStory]:
    """Attempts before a finished job was run again from nothing are other experiments, not lost time."""
    for index in range(len(stories) - 1, 0, -1):
        before, after = stories[index - 1], stories[index]
        if before.finished and not before.blame and before.redone_steps and not after.resumed_from:
            return stories[index:]
    return stories


def time_split(stories: list[AttemptStory]) -> dict[str, float] | None:
    times = [story.time for story in stories if story.time]
    if not times or len(times) < len(stories) or not any(story.last_step is not None for story in stories):
        return None
    split = {name: sum(time[name] for time in times) for name in times[0]}
    split["down"] -= times[0]["down"]
    return split if sum(split.values()) > 0 else None


def _steps_covered(attempt: RunAttempt, steps: Array) -> Array:
    """How many steps each row stands for."""
    if not len(steps):
        return steps
    gaps, loaded = np.diff(steps), attempt.record.start.loaded
    stated = attempt.config.get("log_interval", attempt.config.get("logging_steps"))
    usual = int(np.median(gaps)) if len(gaps) else stated if isinstance(stated, int) and stated > 0 else 1
    first = steps[0] - loaded if loaded is not None and loaded < steps[0] else min(max(steps[0], 1), usual)
    return np.append(first, gaps)


def _redone(attempt: RunAttempt, covered: int) -> int:
    last = attempt.record.steps.last
    return covered if not covered or last is None else min(covered, last - max(attempt.redone_after, 0))


def _durations(rows: Columns, covered: Array) -> Array:
    """Seconds of training that each row stands for, never more than the clock allows."""
    gaps = np.diff(rows["timestamp"], prepend=np.nan)
    usual = median(rows["step_time_s"]) or median(gaps / np.maximum(covered, 1)) or np.nan
    seconds: Array = np.where(np.isfinite(rows["step_time_s"]), rows["step_time_s"], usual) * covered
    return np.where(seconds > gaps + 1, np.maximum(gaps, 0), seconds)


def _span(attempt: RunAttempt, rows: Columns, seconds: Array, *, ended: bool) -> tuple[float | None, float | None]:
    record = attempt.record
    if record.start.time is None or record.end.time is None:
        return None, None
    start, end = record.start.time / 1e6, record.end.time / 1e6
    if record.steps.last_time is not None and len(rows):
        began = rows["timestamp"][0] - np.nan_to_num(seconds[0])
        if began < 0:  # a garbled step or step time
            return None, None
        return float(np.fmin(start, began)), max(end, record.steps.last_time / 1e6)
    # With no clock on the steps, the last stamp may be from start-up. It counts as the end only if the attempt has
    # ended, and the span is long enough to hold its steps.
    return start, end if not len(rows) or (ended and end - start >= 0.9 * np.nansum(seconds) and end > start) else None
