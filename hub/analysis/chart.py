"""What `plot` draws, whether in a terminal or in a file. A value that cannot be drawn is NaN, and is accounted for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from hub.analysis import across
from hub.analysis.columns import load
from hub.analysis.compare import Comparison, Group, compare
from hub.analysis.leading import leading_metrics
from hub.analysis.series import Curve, Curves, thin
from hub.store.derive import derived_columns
from hub.store.reader import Run
from parsers.model.schema import DERIVABLE, Array

_MOST_POINTS = 4000  # of a line: several to each pixel of a column at 300 dpi
_LARGEST = 1e300  # the span of an axis must still be a float
_PRINTED_AXES = {"tokens": "consumed_tokens", "samples": "consumed_samples"}


@dataclass
class Line:
    index: int  # of its run or group, the same in every panel
    x: Array
    y: Array
    non_finite: Array  # where on the axis a value is NaN or infinite
    raw: Curve | None = None  # before smoothing
    deviation: Array | None = None  # of a group
    runs: int = 1


@dataclass
class Doubts:
    """The runs whose values on one axis were not printed as such."""

    derived: list[str] = field(default_factory=list)
    estimated: list[str] = field(default_factory=list)


@dataclass
class Panel:
    metrics: dict[str, str]  # by run; they differ only where trainers have their own names for one role
    role: str | None
    log: bool
    asked: str | None = None  # the metric that the user named
    lines: list[Line] = field(default_factory=list)
    drawn: list[str] = field(default_factory=list)
    without_metric: list[str] = field(default_factory=list)
    without_axis: list[str] = field(default_factory=list)
    off_axis: dict[str, int] = field(default_factory=dict)  # by run: the points that have no place on the axis
    not_positive: dict[str, int] = field(default_factory=dict)  # by run: the points that a log scale cannot show
    x_doubts: Doubts = field(default_factory=Doubts)
    y_doubts: Doubts = field(default_factory=Doubts)

    def extent(self) -> tuple[float, float] | None:
        """Of all that is drawn."""
        parts = [line.y for line in self.lines] + [line.raw.y for line in self.lines if line.raw]
        parts += [
            line.y + sign * line.deviation for line in self.lines if line.deviation is not None for sign in (1, -1)
        ]
        values = np.concatenate([np.empty(0), *parts])
        values = values[np.isfinite(values) & ((values > 0) | (not self.log))]
        return (float(values.min()), float(values.max())) if len(values) else None


@dataclass
class Chart:
    names: list[str]
    axis: str
    smoothing: float
    log: bool
    panels: list[Panel]
    comparison: Comparison | None = None  # if the lines are groups

    @property
    def groups(self) -> list[Group]:
        return (self.comparison and self.comparison.groups) or []

    @property
    def lines(self) -> list[Line]:
        return [line for panel in self.panels for line in panel.lines]

    def extent(self) -> tuple[float, float]:
        return float(min(line.x.min() for line in self.lines)), float(max(line.x.max() for line in self.lines))


def chart(
    runs: Sequence[Run],
    metrics: Sequence[str] = (),
    *,
    axis: str = "step",
    smoothing: float = 0,
    log: bool = False,
    group_by: Iterable[str] = (),
) -> Chart:
    """A panel for each metric; by default one, for the first leading metric. A panel may have no line."""
    curves = Curves()
    comparison = compare(list(runs), group_by=group_by) if group_by else None
    drawn = Chart([run.name for run in runs], axis, smoothing, log, [], comparison)
    for metric in dict.fromkeys(metrics):
        own = {run.name: metric for run in runs if curves.has(run, metric)}
        drawn.panels.append(Panel(own, None, log, metric))
    if not metrics:
        drawn.panels.append(_leading_panel(runs, curves, log))
    for panel in drawn.panels:
        _fill(panel, drawn, runs, curves)
    return drawn


def metrics_of(runs: Iterable[Run]) -> list[str]:
    curves = Curves()
    return list(dict.fromkeys(metric for run in runs for metric in curves.metrics(run)))


def _leading_panel(runs: Sequence[Run], curves: Curves, log: bool) -> Panel:
    # Asking a run for all its metrics would read every column.
    def leading(run: Run) -> dict[str, str]:
        found = leading_metrics(["loss", "eval_loss", *run.extra_metrics])
        return {role: metric for role, metric in found.items() if len(curves.curve(run, metric).y)}

    by_run = {run.name: leading(run) for run in runs}
    role = next((role for found in by_run.values() for role in found), None)
    return Panel({name: found[role] for name, found in by_run.items() if role and role in found}, role, log)


def _fill(panel: Panel, drawn: Chart, runs: Sequence[Run], curves: Curves) -> None:
    left_out = {name for group in drawn.groups for name in group.left_out}
    found: dict[str, Curve] = {}
    for run in (run for run in runs if run.name not in left_out):
        metric = panel.metrics.get(run.name)
        if not metric or not len((by_step := _by_step(run, metric, curves)).y):
            panel.without_metric.append(run.name)
            continue
        placed = Curve(curves.axis(run, drawn.axis)[by_step.rows], by_step.y, by_step.rows)
        if not (is_placed := np.isfinite(placed.x)).any():
            panel.without_axis.append(run.name)
            continue
        if not is_placed.all():
            panel.off_axis[run.name] = int(np.count_nonzero(~is_placed))
        found[run.name] = placed.take(is_placed)
        _note_doubts(panel, run, metric, drawn.axis, curves)
    panel.drawn = list(found)
    panel.log &= any((curve.y > 0).any() for curve in found.values())
    if panel.log:
        panel.not_positive = {name: n for name, curve in found.items() if (n := int(np.count_nonzero(curve.y <= 0)))}
    for index, names in enumerate([group.runs for group in drawn.groups] or [[name] for name in drawn.names]):
        if own := [found[name] for name in names if name in found]:
            line = _mean_line(index, own, drawn.smoothing) if drawn.groups else _line(index, own[0], drawn.smoothing)
            panel.lines.append(_above_zero(line) if panel.log else line)


def _by_step(run: Run, metric: str, curves: Curves) -> Curve:
    """Infinite values become NaN, and so does a loss that hides one."""
    curve = curves.true_curve(run, metric)
    return Curve(curve.x, np.where(np.isfinite(curve.y), curve.y.clip(-_LARGEST, _LARGEST), np.nan), curve.rows)


def _note_doubts(panel: Panel, run: Run, metric: str, axis: str, curves: Curves) -> None:
    is_derived = metric in DERIVABLE and metric in derived_columns(load(run, [])["flags"])
    if metric in run.estimated or (is_derived and "step_time_s" in run.estimated):
        panel.y_doubts.estimated.append(run.name)
    elif is_derived:
        panel.y_doubts.derived.append(run.name)
    if axis in _PRINTED_AXES:
        is_printed, basis = curves.has(run, _PRINTED_AXES[axis]), "step"
    elif axis == "elapsed":
        is_printed, basis = bool(np.isfinite(curves.axis(run, "wall")).any()), "step_time_s"
    else:
        is_printed, basis = True, axis
    if basis in run.estimated and (axis == "step" or not is_printed):
        panel.x_doubts.estimated.append(run.name)
    elif not is_printed:
        panel.x_doubts.derived.append(run.name)


def _thinned(curve: Curve) -> Curve:
    return curve.take(thin(curve.y, _MOST_POINTS))


def _line(index: int, curve: Curve, weight: float) -> Line:
    shown = _thinned(curve.smoothed(weight))
    return Line(index, shown.x, shown.y, curve.x[np.isnan(curve.y)], _thinned(curve) if weight else None)


def _mean_line(index: int, curves: list[Curve], weight: float) -> Line:
    band = across.band(curves, weight)
    kept = thin(band.mean, _MOST_POINTS)
    non_finite = np.concatenate([curve.x[np.isnan(curve.y)] for curve in curves])
    return Line(index, band.x[kept], band.mean[kept], non_finite, deviation=band.deviation[kept], runs=len(curves))


def _above_zero(line: Line) -> Line:
    line.y = np.where(line.y > 0, line.y, np.nan)
    if line.raw:
        line.raw = Curve(line.raw.x, np.where(line.raw.y > 0, line.raw.y, np.nan), line.raw.rows)
    return line
