"""Whether one job goes on from another, going by their checkpoints, their steps and their clocks."""

import contextlib
import os
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np

from hub.analysis.attempts import differences
from hub.analysis.columns import Columns, load
from hub.errors import HubError
from hub.store.attempt import known
from hub.store.file_names import job_id, natural
from hub.store.manifest import SETTINGS
from hub.store.reader import Run
from parsers.model.records import Config
from parsers.model.schema import ROWS

_ONE_CHECKPOINT = re.compile(r"/(?:checkpoint[-_]|iter_|(?:global_)?step[-_]?)(\d+)(?:/.*)?$")
_SAVE_SETTINGS = ("save", "output_dir")
# A job that differs from another in one of these trains something else.
_MODEL = re.compile(r"(?:^|\.)(?:hidden_size|num_layers|num_hidden_layers|n_layers?|n_embd|d_model|parameters)$")
_SERIAL = re.compile(
    r"(?<=/)(?:[^/]*tfevents[^/]*|checkpoint-\d+/)|(?<=\d{8}_\d{6})-[^/]+|/runs/[A-Z][a-z]{2}\d\d_[^/]+"
)
_SLACK = 120_000_000  # microseconds by which two nodes' clocks may differ


def counts_on(first: int, stride: int, earlier_first: int, earlier_last: int) -> bool:
    """Whether a first step is past the start, and no more than one logging interval past an earlier end."""
    return max(earlier_first, stride, 1) < first <= earlier_last + max(stride, 1)


def shared_ending(a: str, b: str) -> int:
    """How many last parts two paths share. Folders move, so their beginnings say little."""
    mine, theirs = ([part for part in reversed(path.split("/")) if part not in ("", ".", "..")] for path in (a, b))
    return next((at for at, (x, y) in enumerate(zip_longest(mine, theirs)) if x != y), len(mine))


def _folder(path: object) -> str | None:
    return os.path.normpath(_ONE_CHECKPOINT.sub("", path)) if isinstance(path, str) and path.strip("./") else None


@dataclass(eq=False)
class Leg:
    """A run with attempts, as a possible part of a chain."""

    run: Run

    @cached_property
    def path(self) -> str:
        return self.run.attempts[0].source.path

    @cached_property
    def first(self) -> int | None:
        return next((a.record.steps.first for a in self.run.attempts if a.record.steps.first is not None), None)

    @cached_property
    def reached(self) -> int:
        ends = (step for a in self.run.attempts for step in (a.record.steps.position, a.record.end.checkpoint))
        return known(max, ends) or 0

    @cached_property
    def checkpoint(self) -> int | None:
        return known(lambda steps: steps[-1], (attempt.record.end.checkpoint for attempt in self.run.attempts))

    @cached_property
    def began(self) -> int | None:
        return self.run.attempts[0].record.start.time

    @cached_property
    def ended(self) -> int | None:
        last = self.run.attempts[-1].record
        return last.steps.last_time or last.end.time

    @cached_property
    def order(self) -> tuple[Any, ...]:
        """For jobs with no clock."""
        return natural(job_id(self.path) or ""), self.loaded or (self.first or 1) - 1, natural(self.path)

    @cached_property
    def _opening(self) -> tuple[int | None, str | None]:
        for attempt in self.run.attempts:
            start, asked = attempt.record.start, attempt.config.get("resume_from_checkpoint")
            named = _ONE_CHECKPOINT.search(asked) if isinstance(asked, str) else None
            step = start.loaded if start.loaded is not None else int(named[1]) if named else None
            if step is not None or attempt.record.steps.first is not None:
                return step, _folder(start.loaded_from) or _folder(asked)
        return None, None

    @cached_property
    def loaded(self) -> int | None:
        """The step that it says it goes on from. A fine-tune loads weights too, but counts from the start."""
        step = self._opening[0]
        return step if step and (self.first is None or self.first >= step) else None

    @property
    def loaded_from(self) -> str | None:
        return self._opening[1]

    @cached_property
    def saves_to(self) -> str | None:
        printed = (attempt.record.end.saved_to for attempt in reversed(self.run.attempts))
        return next(filter(None, map(_folder, [*printed, *map(self.run.config.get, _SAVE_SETTINGS)])), None)

    @cached_property
    def folders(self) -> set[str]:
        """Those that hold its checkpoints."""
        states = (os.path.dirname(source.path) for source in self.run.manifest.sources if source.is_history)
        return {*filter(None, [self.saves_to, *map(_folder, states)])}

    @cached_property
    def rows(self) -> Columns:
        """Of a damaged run, none."""
        with contextlib.suppress(HubError):
            return load(self.run, ["loss"]).training()
        return Columns.of(ROWS.empty_table())

    @cached_property
    def stride(self) -> int:
        steps = self.rows["step"]
        steps = steps[steps >= (self.first or 0)][:50]
        return int(np.median(np.diff(steps))) if len(steps) > 1 else 0

    @cached_property
    def begins_late(self) -> bool:
        """Whether its first step is past the start. Most runs are told from their manifest alone."""
        if self.first is None or self.first < 2 or self._opening[0] is not None:
            return False
        sources, parts = self.run.manifest.sources, self.run.manifest.parts
        if any(
            s.is_history and (s.attempts[0].steps.first or self.first) < self.first // 2 for s in sources if s.attempts
        ):
            return True
        rows = sum(
            part.count for part in parts if part.source == self.run.attempts[0].source.id and part.kind == "rows"
        )
        if self.first * max(rows - 1, 1) <= 1.5 * (self.reached - self.first):
            return False
        # Where rows are missing, the first may be any of the early ones.
        return self.first > (10 if "step" in self.run.estimated else 1) * self.stride + 1

    def loss_near(self, step: int) -> float:
        at = int(self.rows["step"].searchsorted(step))
        near = self.rows["loss"][max(at - 3, 0) : at + 3]
        return float(np.median(near[np.isfinite(near)])) if np.isfinite(near).any() else np.nan

    @cached_property
    def kin(self) -> str:
        """What the paths of one series of jobs share."""
        path = next(
            (s.path for s in self.run.manifest.sources if s.kind != SETTINGS and not (s.tie and s.tie.why)), self.path
        )
        return re.sub(r"\d+", "0", _SERIAL.sub("", path))


@dataclass(frozen=True)
class Evidence:
    sureness: int  # 3: its checkpoint folder; 2: the step of its last checkpoint; 1: the count goes on
    is_from_its_end: bool
    likeness: int  # less, the more settings differ


def resumes(earlier: Leg, later: Leg) -> Evidence | None:
    if earlier.first is None or (earlier.ended and later.began and earlier.ended > later.began + _SLACK):
        return None
    if not (earlier.ended and later.began) and job_id(later.path) and later.order[0] < earlier.order[0]:
        return None
    if not later.loaded and _holds_history_of(later, earlier):
        return Evidence(3, True, 0)
    if later.loaded:
        unlogged = 1 if earlier.checkpoint else max(earlier.stride, 1)
        if not earlier.first <= later.loaded <= earlier.reached + unlogged:
            return None
        from_its_end = later.loaded == earlier.checkpoint if earlier.checkpoint else later.loaded >= earlier.reached
    elif counts_on(later.first or 0, later.stride or earlier.stride, earlier.first, earlier.reached):
        from_its_end = (later.first or 0) > (earlier.run.last_step or 0)
    else:
        return None
    differing = differences([earlier.run.config, later.run.config])
    is_kin = earlier.kin == later.kin
    is_beside = is_kin or os.path.dirname(earlier.path) == os.path.dirname(later.path)
    if later.loaded_from and earlier.folders:
        is_its_folder = any(_same_folder(later.loaded_from, folder, beside=is_beside) for folder in earlier.folders)
        return Evidence(3, from_its_end, 0) if is_its_folder and not _trains_another_model(differing) else None
    if _trains_another_model(differing) or earlier.run.format != later.run.format:
        return None
    if later.loaded and later.loaded == earlier.checkpoint and is_beside:
        return Evidence(2, True, -len(differing))
    is_close = is_kin or (is_beside and bool(later.loaded or from_its_end))
    is_shown = later.loaded or from_its_end or not differing
    return Evidence(1, from_its_end, -len(differing)) if is_close and is_shown else None


def _holds_history_of(later: Leg, earlier: Leg) -> bool:
    """A trainer's state repeats the losses of the jobs before it."""
    before = later.rows.where(later.rows["step"] < (later.first or 0))
    if len(before) < 2 or (earlier.first or 0) >= (later.first or 0):
        return False
    _, mine, theirs = np.intersect1d(before["step"], earlier.rows["step"], return_indices=True)
    is_recent = len(mine) > 1 and before["step"][mine[-1]] >= before["step"][-1] - 10 * max(earlier.stride, 1)
    return bool(is_recent and np.allclose(before["loss"][mine[-20:]], earlier.rows["loss"][theirs[-20:]], 1e-3, 1e-4))


def _same_folder(a: str, b: str, *, beside: bool) -> bool:
    """`checkpoints` alone says little, unless the logs lie together."""
    if os.path.isabs(a) and a == b:
        return True
    shared, shorter = shared_ending(a, b), min(len(path.strip("./").split("/")) for path in (a, b))
    return shared >= 3 or (shared == shorter and (beside or shared > 1))


def _trains_another_model(differing: Config) -> bool:
    return any(map(_MODEL.search, differing))
