"""`trainhub plot`."""

from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from hub.errors import HubError
from hub.paths import local_path
from trainhub.cli.common import do_without_pandas, finder, warn
from trainhub.cli.options import FormatsOption, RunsArgument, StoreOption

_KINDS = ("png", "svg", "pdf")


class Axis(StrEnum):
    step = "step"
    tokens = "tokens"
    samples = "samples"
    elapsed = "elapsed"
    wall = "wall"


def _weight(value: float) -> float:
    if not 0 <= value < 1:
        raise typer.BadParameter("give a weight of at least 0 and below 1, such as 0.9.")
    return value


def _picture_kind(out: Path) -> str:
    """Raises HubError, before any log is read, if no such picture can be written."""
    if (kind := out.suffix.lower().removeprefix(".")) not in _KINDS:
        raise HubError(f"A plot is PNG, SVG or PDF; give --out a name that ends in .png, .svg or .pdf, not {out}.")
    if not find_spec("matplotlib"):
        raise HubError(
            "--out needs matplotlib; install trainhub's `plot` extra (`pip install '.[plot]'` in a checkout), "
            "or leave out --out to draw in the terminal."
        )
    return kind


def plot(
    runs: RunsArgument,
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="What to draw; repeat it for more panels. [default: loss, or reward for RL]"),
    ] = None,
    x: Annotated[Axis, typer.Option("--x", help="The horizontal axis.")] = Axis.step,
    smooth: Annotated[
        float, typer.Option(metavar="WEIGHT", callback=_weight, help="As in TensorBoard: from 0 to below 1.")
    ] = 0,
    log: Annotated[bool, typer.Option("--log", help="Put the values on a log scale.")] = False,
    group_by: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="Draw the mean and deviation of the runs that share this setting."),
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="A .png, .svg or .pdf file. [default: the terminal]")
    ] = None,
    formats: FormatsOption = None,
    store: StoreOption = None,
) -> None:
    """Draw curves in the terminal, or as a picture for a paper."""
    kind = None if out is None else _picture_kind(local_path(out, "--out"))
    do_without_pandas()
    from hub.analysis.chart import chart, metrics_of
    from hub.words.chart import chart_notes, no_such_metric

    found = finder(store, formats).all(runs)
    drawn = chart(found, metric or (), axis=x.value, smoothing=smooth, log=log, group_by=group_by or ())
    for panel in drawn.panels:
        if not panel.metrics:
            raise HubError(no_such_metric(panel.asked, drawn.names, metrics_of(found)))
    if not drawn.lines:
        raise HubError(" ".join(["There is nothing to draw.", *chart_notes(drawn)]))
    for note in chart_notes(drawn):
        warn(note)
    if out and kind:
        from hub.exports.picture import write_picture

        for note in [*write_picture(drawn, Path(out), kind), f"Wrote {out}."]:
            warn(note)
    else:
        from trainhub.cli.terminal.plot import print_chart

        print_chart(drawn)
