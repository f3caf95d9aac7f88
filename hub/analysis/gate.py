"""Whether a run is as good as a reference, for CI. What cannot be checked does not pass."""

import math
from dataclasses import dataclass

import numpy as np

from hub.analysis import speed
from hub.analysis.cause import Blame
from hub.analysis.columns import Columns, load
from hub.analysis.losses import true_losses
from hub.analysis.overview import overview
from hub.errors import HubError
from hub.store.reader import Run
from parsers.model.schema import Array

_SPEEDS = ("tokens_per_s", "tokens_per_s_per_gpu", "samples_per_s", "step_time_s")  # the fairest first
_DECIMALS = 12  # so that 2.51 - 2.50 is not above a limit of 0.01


@dataclass(frozen=True)
class NonFinite:
    count: int
    first_step: int
    first_value: float


@dataclass(frozen=True)
class Losses:
    count: int
    first_step: int | None
    last_step: int | None
    interval: int | None  # the usual number of steps between two, if there is one
    non_finite: NonFinite | None


@dataclass(frozen=True)
class Coverage:
    """What has become of the steps at which the reference has a loss."""

    common: int
    missing: list[tuple[int, int]]  # the first and last step of each stretch
    missing_count: int
    resumed_from: int | None  # if the run's log begins at a checkpoint
    before_resume: int
    overflowed: int  # the run skipped these steps, and so has no loss for them
    between_lines: int  # the run logs less often, or at other steps

    @property
    def passed(self) -> bool:
        return self.common > 0 and not self.missing


@dataclass(frozen=True)
class LossDifference:
    limit: float
    steps: int = 0  # at which both losses are finite
    difference: float | None = None  # the largest, absolute
    step: int | None = None
    loss: float | None = None
    reference_loss: float | None = None
    first_above: int | None = None  # the step at which the limit is first passed
    all_zero: bool = False  # as GRPO prints it, so that being equal proves nothing

    @property
    def passed(self) -> bool:
        return self.difference is not None and self.first_above is None


@dataclass(frozen=True)
class Slowdown:
    limit: float
    untimed: list[str]  # the runs that have no speed at all
    figure: str | None = None
    value: float | None = None
    reference_value: float | None = None
    slowdown: float | None = None  # how much longer the same work takes: 0.25 at four fifths of the speed
    estimated: tuple[str, ...] = ()  # the runs whose figure is an estimate

    @property
    def passed(self) -> bool:
        return self.slowdown is not None and round(self.slowdown, _DECIMALS) <= self.limit


@dataclass(frozen=True)
class Gate:
    run: Run
    reference: Run
    status: str
    blame: Blame | None
    losses: Losses
    reference_losses: Losses
    coverage: Coverage
    loss_difference: LossDifference | None  # None where no limit was given
    slowdown: Slowdown | None


def read_limit(given: float | str, *, percent: bool = False) -> float:
    """With `percent`, `5%` is 0.05. Raises HubError."""
    text = str(given).strip()
    try:
        limit = float(text[:-1]) / 100 if percent and text.endswith("%") else float(text)
    except ValueError:
        limit = math.nan
    if not limit >= 0:
        example = "a fraction such as 0.05 or 5%" if percent else "an absolute difference such as 0.01"
        raise HubError(f"{text!r} is not a limit; give {example}, of 0 or more.")
    return limit


def gate(run: Run, reference: Run, max_loss_diff: float | None = None, max_slowdown: float | None = None) -> Gate:
    brief, mine, theirs = overview(run), true_losses(run), true_losses(reference)
    return Gate(
        run,
        reference,
        brief.status(),
        brief.pulse.blame,
        _losses(mine),
        _losses(theirs),
        _coverage(run, mine, theirs["step"]),
        None if max_loss_diff is None else _loss_difference(mine, theirs, max_loss_diff),
        None if max_slowdown is None else _slowdown(run, reference, max_slowdown),
    )


def _losses(rows: Columns) -> Losses:
    steps, bad = rows["step"], rows.where(~np.isfinite(rows["loss"]))
    first, last = (int(steps[0]), int(steps[-1])) if len(steps) else (None, None)
    non_finite = NonFinite(len(bad), int(bad["step"][0]), float(bad["loss"][0])) if len(bad) else None
    return Losses(len(steps), first, last, _interval(steps), non_finite)


def _interval(steps: Array) -> int | None:
    """The commonest gap, if it is seen twice. One gap alone may as well be a hole."""
    gaps = np.diff(steps, prepend=0)
    sizes, counts = np.unique(gaps[gaps > 0], return_counts=True)
    return int(sizes[counts.argmax()]) if counts.max(initial=0) > 1 else None


def _coverage(run: Run, mine: Columns, wanted: Array) -> Coverage:
    is_lacking = ~np.isin(wanted, mine["step"])
    resumed_from = _resumed_from(run, mine)
    is_before = is_lacking & (wanted <= (resumed_from or -1))
    is_skipped = is_lacking & ~is_before & np.isin(wanted, _overflows(run, mine))
    is_unexplained = is_lacking & ~is_before & ~is_skipped
    is_missing = is_unexplained & _is_due(mine, wanted)
    starts, ends = np.flatnonzero(np.diff(is_missing, prepend=False, append=False)).reshape(-1, 2).T
    return Coverage(
        common=int((~is_lacking).sum()),
        missing=list(zip(wanted[starts].tolist(), wanted[ends - 1].tolist(), strict=True)),
        missing_count=int(is_missing.sum()),
        resumed_from=resumed_from,
        before_resume=int(is_before.sum()),
        overflowed=int(is_skipped.sum()),
        between_lines=int((is_unexplained & ~is_missing).sum()),
    )


def _overflows(run: Run, mine: Columns) -> Array:
    """The steps that fp16 skipped, if the run got over it."""
    events = run.events().select(["kind", "step"]).to_pylist()
    steps = np.array([event["step"] or 0 for event in events if event["kind"] == "overflow"], int)
    return np.intersect1d(steps[steps < mine["step"].max(initial=0)], load(run, [])["step"])


def _resumed_from(run: Run, mine: Columns) -> int | None:
    """Only a job that has never shown an earlier step is excused them."""
    first = next((attempt.record for attempt in run.attempts if attempt.record.steps.first is not None), None)
    return (first.start.loaded or None) if first and len(mine) else None


def _is_due(mine: Columns, wanted: Array) -> Array:
    """For each wanted step, whether the run's lines on both sides are a whole log interval or more away."""
    steps = mine["step"]
    if not len(steps):
        return np.ones(len(wanted), bool)
    intervals = np.full(len(steps), _interval(steps) or 1)
    for attempt in np.unique(mine["attempt"]):  # a restart may change it
        own = mine["attempt"] == attempt
        intervals[own] = _interval(steps[own]) or intervals[own]
    after = steps.searchsorted(wanted)
    earlier, later = np.maximum(after - 1, 0), np.minimum(after, len(steps) - 1)
    is_past_the_end = after == len(steps)
    is_due_since = (after == 0) | (wanted - steps[earlier] >= intervals[earlier])
    is_due_before = is_past_the_end | (steps[later] - wanted >= intervals[later])
    # A trainer that prints its last step off the interval would have done so in both logs.
    logs_alike = intervals[-1] == _interval(wanted) and steps[-1] in wanted
    return np.asarray((is_due_since & is_due_before) | (is_past_the_end & logs_alike))


def _loss_difference(mine: Columns, theirs: Columns, limit: float) -> LossDifference:
    mine, theirs = (rows.where(np.isfinite(rows["loss"])) for rows in (mine, theirs))
    steps, here, there = np.intersect1d(mine["step"], theirs["step"], return_indices=True)
    if not len(steps):
        return LossDifference(limit)
    loss, reference = mine["loss"][here], theirs["loss"][there]
    if not (loss.any() or reference.any()):
        return LossDifference(limit, len(steps), all_zero=True)
    sizes = np.abs(loss - reference)
    at, above = int(sizes.argmax()), steps[sizes > (limit + 10.0**-_DECIMALS if limit else 0)]
    first_above = int(above[0]) if len(above) else None
    return LossDifference(
        limit, len(steps), float(sizes[at]), int(steps[at]), float(loss[at]), float(reference[at]), first_above
    )


def _slowdown(run: Run, reference: Run, limit: float) -> Slowdown:
    both = [(one, speed.steady_speed(load(one, speed.COLUMNS), one.config)) for one in (run, reference)]
    for figure in _SPEEDS:
        mine, theirs = (getattr(pace, figure) or 0 for _, pace in both)
        if mine > 0 and theirs > 0:
            ratio = mine / theirs if figure == "step_time_s" else theirs / mine
            estimated = tuple(
                one.name
                for one, pace in both
                if figure in one.estimated or (figure in pace.derived and "step_time_s" in one.estimated)
            )
            return Slowdown(limit, [], figure, mine, theirs, ratio - 1, estimated)
    return Slowdown(limit, [one.name for one, pace in both if not any(getattr(pace, key) for key in _SPEEDS)])
