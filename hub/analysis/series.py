"""Curves for charts. Thinning keeps each bucket's extremes and the last point, and gives the same result each time."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hub.analysis import columns
from hub.analysis.losses import true_losses
from hub.errors import HubError
from hub.store.derive import extra_values, numbers
from hub.store.reader import Run
from parsers.model.schema import METRICS, Array

AXES = ("step", "tokens", "samples", "elapsed", "wall")
_CACHE_BYTES = 160 << 20
_KEPT_FILES = 20_000
T = TypeVar("T", bound=tuple[Array, ...])


@dataclass(frozen=True)
class Curve:
    x: Array
    y: Array
    rows: Array  # each point's place among the run's rows, superseded ones included

    def take(self, chosen: Array | slice) -> "Curve":
        return Curve(self.x[chosen], self.y[chosen], self.rows[chosen])

    def smoothed(self, weight: float) -> "Curve":
        return Curve(self.x, smooth(self.y, weight), self.rows) if weight else self

    def window(self, low: float | None, high: float | None) -> slice:
        """The points in a range, and one more on each side so that the line reaches the edges."""
        inside = np.flatnonzero(
            (self.x >= (-np.inf if low is None else low)) & (self.x <= (np.inf if high is None else high))
        )
        if not len(inside):
            at = int(self.x.searchsorted(low)) if low is not None else 0
            return slice(max(at - 1, 0), at + 1)
        return slice(max(inside[0] - 1, 0), inside[-1] + 2)


def thin(y: Array, most: int) -> Array:
    """The indices of at most `most` points (4 at least)."""
    if len(y) <= max(most, 4):
        return np.arange(len(y))
    finite = np.isfinite(y)
    whole = finite.all()
    buckets = max((most - 2) // (2 if whole else 3), 1)
    size = -(-len(y) // buckets)
    searches = (
        [(y, np.argmin), (y, np.argmax)]
        if whole
        else [(np.where(finite, y, np.inf), np.argmin), (np.where(finite, y, -np.inf), np.argmax), (finite, np.argmin)]
    )
    full, picks = len(y) // size * size, [np.array([0, len(y) - 1])]
    for values, pick in searches:
        picks.append(pick(values[:full].reshape(-1, size), axis=1) + np.arange(0, full, size))
        picks += [np.array([full + pick(values[full:])])] if full < len(y) else []
    return np.unique(np.concatenate(picks))


def smooth(y: Array, weight: float) -> Array:
    """TensorBoard's debiased exponential mean. A value that is not finite stays as it is, and counts for nothing."""
    finite = np.isfinite(y)
    sums, reach = y[finite] * (1 - weight), 1
    # Each pass doubles how far back the sums reach, until older values no longer count.
    while reach < len(sums) and weight**reach > 1e-18:
        sums[reach:] += weight**reach * sums[:-reach]
        reach *= 2
    sums[:reach] /= 1 - weight ** np.arange(1, min(reach, len(sums)) + 1)
    smoothed = y.astype(float)
    smoothed[finite] = sums
    return smoothed


def _read(run: Run, metrics: list[str]) -> dict[str, tuple[Array, Array]]:
    """For each, the rows that have it and its values there."""
    present = {name: [np.empty(0, bool)] for name in metrics}
    values = {name: [np.empty(0)] for name in metrics}
    for table in run.batches(list({name if name in METRICS else "extra" for name in metrics}), superseded=True):
        for name in metrics:
            column = table[name] if name in METRICS else extra_values(table, name)
            present[name].append(column.is_valid().to_numpy())
            values[name].append(numbers(column.drop_null()))
    return {
        name: (np.flatnonzero(np.concatenate(present[name])).astype(np.int32), np.concatenate(values.pop(name)))
        for name in metrics
    }


class _Kept(NamedTuple):
    run: Run
    arrays: Any
    size: int


class Curves:
    """Reads curves, and keeps the most recent ones for as long as their run does not change."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[Any, ...], _Kept] = OrderedDict()
        self._size = 0
        self._columns_in: dict[tuple[object, ...], frozenset[str]] = {}  # of each file
        self._lock = threading.RLock()

    def _holds(self, run: Run, what: tuple[Any, ...]) -> bool:
        kept = self._kept.get((run.name, *what))
        return kept is not None and kept.run is run

    def _cached(self, run: Run, what: tuple[Any, ...], make: Callable[[], T]) -> T:
        # One at a time, so that twenty viewers of a live run read it once and not twenty times.
        with self._lock:
            key = (run.name, *what)
            if not self._holds(run, what):
                made = make()
                size = sum(array.nbytes for array in made) + 20_000  # and a share of the run that it keeps alive
                self._size += size - (self._kept.pop(key).size if key in self._kept else 0)
                self._kept[key] = _Kept(run, made, size)
                while self._size > _CACHE_BYTES and len(self._kept) > 1:
                    self._size -= self._kept.popitem(last=False)[1].size
            self._kept.move_to_end(key)
            arrays: T = self._kept[key].arrays
            return arrays

    def metrics(self, run: Run) -> list[str]:
        """Those that have a value. A file never changes, so each is looked into once."""
        with self._lock:
            return [*self._cached(run, ("columns",), lambda: (self._columns(run),))[0].tolist(), *run.extra_metrics]

    def _columns(self, run: Run) -> Array:
        found: set[str] = set()
        if len(self._columns_in) > _KEPT_FILES:
            self._columns_in.clear()
        for group in run.groups:
            key = run.name, group[0].name, group[0].stamp
            is_file = run.is_current(group) and group[0].name not in run.unsaved
            if not is_file or (present := self._columns_in.get(key)) is None:
                table = run.read_group(group, list(METRICS))
                present = frozenset(name for name in METRICS if table[name].null_count < len(table))
                self._columns_in |= {key: present} if is_file else {}
            found |= present
        return np.array([name for name in METRICS if name in found], str)

    def _index(self, run: Run) -> tuple[Array, Array, Array]:
        def make() -> tuple[Array, Array, Array]:
            table = run.rows(["step", "attempt", "superseded"], superseded=True)
            return table["step"].to_numpy(), table["attempt"].to_numpy(), table["superseded"].to_numpy()

        return self._cached(run, ("index",), make)

    def _values(self, run: Run, metric: str) -> tuple[Array, Array]:
        """The rows that have the metric, and its values there."""
        if metric not in METRICS and metric not in run.extra_metrics:
            raise HubError(f"The run {run.name} has no metric called {metric}.")

        return self._cached(run, ("values", metric), lambda: _read(run, [metric])[metric])

    def preload(self, run: Run, metrics: Iterable[str]) -> None:
        """Reads several at once, which for those in `extra` costs little more than one."""
        with self._lock:
            own = set(self.metrics(run))
            wanted = [name for name in set(metrics) if name in own and not self._holds(run, ("values", name))]
            for name, values in _read(run, wanted).items() if wanted else ():
                self._cached(run, ("values", name), partial(tuple, values))

    def has(self, run: Run, metric: str) -> bool:
        return metric in (self.metrics(run) if metric in METRICS else run.extra_metrics)

    def warming_up(self, run: Run) -> set[int]:
        """The first two rows of each attempt."""
        starts = self._index(run)[1].searchsorted([attempt.number for attempt in run.attempts])
        return {*starts.tolist(), *(starts + 1).tolist()}

    def axis(self, run: Run, name: str) -> Array:
        """Each row's place on an axis: a count, seconds since the first row, or milliseconds on the log's clock."""
        if name == "step":
            return self._index(run)[0]

        def make() -> tuple[Array]:
            rows = columns.load(
                run, ["consumed_samples", "consumed_tokens", "timestamp", "step_time_s"], superseded=True
            )
            if name in ("tokens", "samples"):
                return ((columns.tokens if name == "tokens" else columns.samples)(rows, run.config),)
            clock = rows["timestamp"]
            if name == "wall" or np.isfinite(clock).any():
                return (clock * 1000 if name == "wall" else clock - np.nanmin(clock),)
            spent = np.diff(rows["step"], prepend=rows["step"][:1]).clip(0) * rows["step_time_s"]
            return (np.nancumsum(spent) if np.isfinite(spent).any() else clock,)

        return self._cached(run, ("axis", name), make)[0]

    def curve(self, run: Run, metric: str, axis: str = "step") -> Curve:
        """The rows that stand."""
        return self._curve(run, metric, axis, None)

    def true_curve(self, run: Run, metric: str, axis: str = "step") -> Curve:
        """As `curve`, but a loss is NaN also where the log hides that behind a 0, or prints none."""
        printed = self.curve(run, metric, axis)
        if metric != "loss" or (printed.y.all() and not any(a.record.end.silent_nan for a in run.attempts)):
            return printed

        def make() -> tuple[Array, Array]:
            losses = true_losses(run)
            return losses["row"], losses["loss"]

        (rows, y), x = self._cached(run, ("true loss",), make), self.axis(run, axis)
        rows, y = rows[: (end := rows.searchsorted(len(x)))], y[:end]
        return Curve(x[rows], y, rows).take(np.isfinite(x[rows]))

    def abandoned(self, run: Run, metric: str, axis: str = "step") -> list[Curve]:
        """A curve for each attempt that has superseded rows."""
        _, attempt, superseded = self._index(run)
        return [self._curve(run, metric, axis, number) for number in np.unique(attempt[superseded]).tolist()]

    def _curve(self, run: Run, metric: str, axis: str, abandoned_by: int | None) -> Curve:
        (_, attempt, superseded), (rows, y), x = self._index(run), self._values(run, metric), self.axis(run, axis)
        # If the log was read again between two reads, the second may be longer.
        size = min(len(x), len(superseded))
        rows, y = rows[: (end := rows.searchsorted(size))], y[:end]
        curve = Curve(x if len(rows) == len(x) else x[rows], y, rows)
        if abandoned_by is not None:
            curve = curve.take(superseded[rows] & (attempt[rows] == abandoned_by))
        elif superseded.any():
            curve = curve.take(~superseded[rows])
        return curve if axis == "step" else curve.take(np.isfinite(curve.x))

    def thinned(self, run: Run, metric: str, axis: str, most: int) -> Curve:
        def make() -> tuple[Array, ...]:
            curve = self.curve(run, metric, axis)
            return tuple(vars(curve.take(thin(curve.y, most))).values())

        return Curve(*self._cached(run, ("thin", metric, axis, most), make))

    def smoothed(self, run: Run, metric: str, axis: str, weight: float) -> Array:
        return self._cached(
            run, ("smooth", metric, axis, weight), lambda: (smooth(self.true_curve(run, metric, axis).y, weight),)
        )[0]

    def place(self, run: Run, attempt: int, step: int, axis: str) -> float | None:
        """Where on an axis an attempt stood at a step."""
        if axis == "step":
            return step
        steps, attempts, _ = self._index(run)
        start, end = attempts.searchsorted([attempt, attempt + 1])
        x = self.axis(run, axis)[start:end]
        value = x[min(int(steps[start:end].searchsorted(step)), len(x) - 1)] if len(x) else np.nan
        return float(value) if np.isfinite(value) else None

    def origin(self, run: Run, row: int) -> tuple[int, int, int] | None:
        """The source, line and offset of a row."""
        for table in run.batches(["source", "line", "offset"], superseded=True):
            if 0 <= row < len(table):
                return table["source"][row].as_py(), table["line"][row].as_py(), table["offset"][row].as_py()
            row -= len(table)
        return None
