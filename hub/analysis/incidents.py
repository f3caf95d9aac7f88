"""Spikes, NaN, runs of overflows, slowdowns and stalls. Warm-up, saves and evaluations are not incidents."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hub.analysis.columns import Columns, median
from hub.analysis.status import SHORTEST_STALL_S
from hub.store.reader import Run
from parsers.model.records import Event
from parsers.model.schema import Array

COLUMNS = (
    "superseded",
    "timestamp",
    "loss",
    "eval_loss",
    "grad_norm",
    "step_time_s",
    "global_batch_size",
    "source",
    "line",
    "offset",
)
_WINDOW, _DEVIATIONS = 128, 6  # OLMo-core's rule
_SHORT_WINDOW, _SHORT_DEVIATIONS = 24, 10  # a stricter one, until that window is full
_SLOW_ROWS, _SLOWER = 10, 0.03
_OVERFLOWS = 5


@dataclass
class Spike:
    before: float
    peak: float
    of_means: bool  # each value is the mean of several steps
    norm_lead: int = 0  # steps by which a jump of the grad norm came before it


class Nan(Enum):
    REPORTED = auto()  # on a line of its own
    LOSS = auto()
    GRAD_NORM = auto()


@dataclass
class Overflows:
    count: int


@dataclass
class Stall:
    seconds: float
    ongoing: bool = False


@dataclass
class Slowdown:
    before_s: float
    after_s: float
    recovered: bool


Detail = Spike | Nan | Overflows | Stall | Slowdown


@dataclass
class Incident:
    kind: str
    step: int | None
    attempt: int
    detail: Detail
    until: int | None = None  # the last step that it covers
    steps_to_recover: int | None = None
    metric: str | None = None
    source: int | None = None
    line: int | None = None
    offset: int | None = None


def incidents(run: Run, rows: Columns, events: list[Event]) -> list[Incident]:
    """`rows` includes the superseded ones: a spike that was rewound still happened."""
    training = rows.training()
    found = list(_slowdowns(run, training.where(training.warm() & ~training["superseded"])))
    for attempt in run.attempts:
        start, end = training["attempt"].searchsorted([attempt.number, attempt.number + 1]).tolist()
        mine, its_events = training.where(slice(start, end)), [e for e in events if e.attempt == attempt.number]
        found += _nans(mine, its_events, went_nan=attempt.record.end.silent_nan is not None)
        if len(mine):
            lead = np.flatnonzero(~training["superseded"][:start] & (training["step"][:start] < mine["step"][0]))[
                -_WINDOW:
            ]
            line = training.where(np.concatenate([lead, np.arange(start, end)])) if len(lead) else mine
            evaluated = rows["step"][np.isfinite(rows["eval_loss"]) & (rows["attempt"] == attempt.number)]
            found += [*_spikes(line, len(lead)), *_overflows(mine, its_events), *_stalls(mine, its_events, evaluated)]
    return sorted(found, key=lambda incident: (incident.attempt, incident.step or 0))


def _at(rows: Columns, index: int, kind: str, detail: Detail, **more: Any) -> Incident:
    step, attempt, source, line, offset = (
        int(rows[name][index]) for name in ("step", "attempt", "source", "line", "offset")
    )
    more.setdefault("until", step)
    return Incident(kind, step, attempt, detail, **more, source=source, line=line, offset=offset)


def _trailing(values: Array, window: int) -> tuple[Array, Array, Array]:
    """The count, mean and deviation of the values before each one."""
    # Running sums would lose all precision after one huge value.
    centre = np.median(values)
    tame = np.clip(values - centre, -1e3 * abs(centre) - 1, 1e3 * abs(centre) + 1)
    sums, squares = (np.append(0, np.cumsum(part)) for part in (tame, tame**2))
    end = np.arange(len(values))
    start = np.maximum(end - window, 0)
    size = np.maximum(end - start, 1)
    mean = (sums[end] - sums[start]) / size
    return end - start, mean + centre, np.sqrt(np.maximum((squares[end] - squares[start]) / size - mean**2, 0))


def spike_score(values: Array) -> float | None:
    """OLMo 2's score: the share of values at least 7 deviations from the mean of the 1,000 before."""
    values = values[np.isfinite(values)]
    if len(values) <= 1000:
        return None
    _, mean, deviation = _trailing(values, 1000)
    return float(((np.abs(values - mean) >= 7 * deviation) & (deviation > 0))[1000:].mean())


def _spikes(rows: Columns, skip: int) -> list[Incident]:
    losses, norms = (list(_spikes_in(rows, skip, metric)) for metric in ("loss", "grad_norm"))
    reach = 10 * int(median(np.diff(rows["step"]).astype(float)) or 1)
    for loss in losses:
        along = [norm for norm in norms if (loss.step or 0) - reach <= (norm.step or 0) <= (loss.until or 0)]
        norms = [norm for norm in norms if norm not in along]
        if along and isinstance(loss.detail, Spike):
            loss.detail.norm_lead = max((loss.step or 0) - (along[0].step or 0), 0)
    return losses + norms


def _spikes_in(rows: Columns, skip: int, metric: str) -> Iterator[Incident]:
    places = np.flatnonzero(np.isfinite(rows[metric]))
    values, steps = rows[metric][places], rows["step"][places]
    if len(values) <= _SHORT_WINDOW:
        return
    size, mean, deviation = _trailing(values, _WINDOW)
    # A smooth curve makes any wobble many deviations wide, so a spike must be large in itself too.
    least = 4 * mean if metric == "grad_norm" else np.maximum(0.05 * np.abs(mean), min(0.1, abs(values[0]) / 4))
    bar = np.maximum(np.where(size < _WINDOW, _SHORT_DEVIATIONS, _DEVIATIONS) * deviation, least)
    end = 0
    for hit in np.flatnonzero((values - mean > bar) & (size >= _SHORT_WINDOW) & (places >= skip)).tolist():
        if hit < end:
            continue
        calm = np.flatnonzero(values[hit : hit + 50 * _WINDOW] <= mean[hit] + max(2 * deviation[hit], 0.2 * least[hit]))
        end = hit + int(calm[0]) if len(calm) else min(hit + _WINDOW, len(values))
        recovery = int(steps[end] - steps[hit]) if len(calm) else None
        before, peak = float(np.median(values[max(hit - 10, 0) : hit])), float(values[hit:end].max())
        spike = Spike(before, peak, of_means=bool(metric == "loss" and steps[hit] - steps[hit - 1] > 1))
        yield _at(
            rows, places[hit], "spike", spike, until=int(steps[end - 1]), steps_to_recover=recovery, metric=metric
        )


def _streaks(rows: Columns, events: list[Event], kind: str) -> Iterator[list[tuple[int, Event]]]:
    """Events of a kind on neighbouring rows, each with the index of its row."""
    streak: list[tuple[int, Event]] = []
    for event in (event for event in events if event.kind == kind):
        by, value = ("offset", event.offset) if event.step is None else ("step", event.step)
        index = int(rows[by].searchsorted(value))
        if streak and index > streak[-1][0] + 1:
            yield streak
            streak = []
        streak.append((index, event))
    if streak:
        yield streak


def _from_events(kind: str, streak: list[tuple[int, Event]], rows: Columns, detail: Detail) -> Incident:
    steps = [
        event.step if event.step is not None or not len(rows) else int(rows["step"][min(index, len(rows) - 1)])
        for index, event in (streak[0], streak[-1])
    ]
    first = streak[0][1]
    return Incident(kind, steps[0], first.attempt, detail, steps[1], None, None, first.source, first.line, first.offset)


def _nans(rows: Columns, events: list[Event], *, went_nan: bool) -> Iterator[Incident]:
    # A missing loss stands for NaN, except in a log that never has one, such as an early pipeline stage's.
    prints_loss = bool(events) and (went_nan or np.isfinite(rows["loss"]).any())
    for streak in _streaks(rows, events, "nan"):
        (index, first), losses = streak[0], rows["loss"][streak[0][0] : streak[-1][0] + 1]
        has_bad_loss = prints_loss and (~np.isfinite(losses) | (losses == 0)).any()
        on_own_line = index < len(rows) and rows["offset"][index] != first.offset
        if first.step is None or (on_own_line and not has_bad_loss):
            yield _from_events("nan", streak, rows, Nan.REPORTED)
        elif has_bad_loss or not len(losses):
            yield _from_events("nan", streak, rows, Nan.LOSS)
        elif len(streak) >= 3:  # fewer are what an fp16 overflow looks like where the trainer does not announce it
            yield _from_events("nan", streak, rows, Nan.GRAD_NORM)


def _overflows(rows: Columns, events: list[Event]) -> Iterator[Incident]:
    for streak in _streaks(rows, events, "overflow"):
        first, last = streak[0][0], min(streak[-1][0], len(rows) - 1)
        # The loss scale starts high on purpose, and comes down through overflows.
        if (
            len(streak) >= _OVERFLOWS
            and first >= 3
            and len(streak) >= 0.4 * (rows["step"][last] - rows["step"][first - 1])
        ):
            yield _from_events("overflow", streak, rows, Overflows(len(streak)))


def _stalls(rows: Columns, events: list[Event], evaluated: Array) -> Iterator[Incident]:
    gaps, steps = np.diff(rows["timestamp"]), rows["step"]
    if len(gaps) < 5 or not np.isfinite(gaps).any():
        return
    saved = [event.step for event in events if event.kind == "checkpoint_saved" and event.step is not None]
    paused = np.zeros(len(steps) + 1, bool)
    paused[steps.searchsorted(np.concatenate([evaluated, saved]), "right") - 1] = True
    paused = paused[: len(gaps)]
    pause = median(gaps[paused]) or 0
    limit = max(5 * (median(gaps) or 0), 2 * pause if paused.sum() > 2 else 0, SHORTEST_STALL_S)
    # A pause is a stall only when it is far longer than the others.
    limits = np.where(paused, max(limit, 5 * pause) if paused.sum() > 2 else np.inf, limit)
    for index in np.flatnonzero(gaps > limits).tolist():
        if index:
            yield _at(rows, index, "stall", Stall(float(gaps[index])))


def _slowdowns(run: Run, rows: Columns) -> Iterator[Incident]:
    rows = rows.where(rows["step_time_s"] > 0)
    if len(rows) < 2 * _SLOW_ROWS:
        return
    shapes = [repr([attempt.config.get(key) for key in ("world_size", "seq_length")]) for attempt in run.attempts]
    shape = np.array([0, *map(shapes.index, shapes)])[rows["attempt"]]
    # A larger batch or fewer GPUs make a step longer without anything being wrong.
    changes = np.flatnonzero((np.abs(np.diff(rows["global_batch_size"])) > 0) | (np.diff(shape) != 0)) + 1
    smoothed = any("step_time_s" in attempt.record.steps.estimated for attempt in run.attempts)
    for start, end in zip([0, *changes], [*changes, len(rows)], strict=True):
        yield from _slowdowns_in(rows.where(slice(start, end)), 3 * _SLOW_ROWS if smoothed else _SLOW_ROWS, smoothed)


def _slowdowns_in(rows: Columns, width: int, smoothed: bool) -> Iterator[Incident]:
    times, stride = rows["step_time_s"], width // 2
    if len(times) < 2 * width:
        return
    windows = np.sort(sliding_window_view(times, width)[::stride], axis=1)
    level, low = windows[:, width // 2], windows[:, width // 5]
    # The baseline is the best sustained pace so far, which a slow start cannot spoil.
    sustained = np.median(sliding_window_view(level, 9), axis=1) if len(level) > 9 else level[:0]
    best = np.minimum.accumulate(np.concatenate([np.full(min(10, len(level)), np.median(level[:3])), sustained]))[
        : len(level)
    ]
    best[1:10] = np.minimum(best[1:10], level[0]) if len(level) < 10 else best[1:10]
    noise = float(np.median(np.abs(np.diff(times)) / times[1:]))
    margin = max(5 * _SLOWER if smoothed else _SLOWER, 3 * noise)
    slow, eased = (level > best * (1 + margin)) & (low > best * (1 + margin / 2)), level <= best * (1 + margin / 2)
    end = 2
    for hit in np.flatnonzero(slow).tolist():
        if hit < end:
            continue
        # It has passed once the pace has been normal for a while.
        calm = (
            np.flatnonzero(np.convolve(eased[hit:], np.ones(4, int), "valid") == 4)
            if len(eased) - hit >= 4
            else eased[:0]
        )
        end = hit + int(calm[0]) if len(calm) else len(level)
        first, last = (hit - 1) * stride, min(end * stride + stride, len(times)) - 1 if len(calm) else len(times) - 1
        pace = float(np.median(times[hit * stride : last + 1]))
        if pace <= best[hit] * (1 + margin):
            continue
        around = times[first : first + 3 * stride]
        onset = first + int(np.argmin(np.append(0, np.cumsum(np.sign(around - (best[hit] + pace) / 2)))[:-1]))
        slowdown = Slowdown(float(best[hit]), pace, recovered=bool(len(calm)))
        yield _at(rows, onset, "slowdown", slowdown, until=int(rows["step"][last]))
