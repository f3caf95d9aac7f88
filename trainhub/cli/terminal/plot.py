"""Line plots for the terminal: Braille dots where colours tell the runs apart, and otherwise a sign for each.

Each column spans the values that fall in it, so no spike is lost.
"""

import shutil
import string
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from rich.text import Text

from hub.analysis.chart import Chart, Panel
from hub.words import chart as words
from hub.words import spell
from hub.words.axes import Axis, value_axis
from parsers.model.schema import Array
from trainhub.cli.common import warn
from trainhub.cli.terminal.tables import console, text

_DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
_COLOURS = ("cyan", "yellow", "magenta", "green", "blue", "red")
_SIGNS = "*o+x@%&=" + string.ascii_uppercase + string.digits
_SHARED, _BAND, _NAN = "#", ".", "!"
_IN_ASCII = str.maketrans({"│": "|", "┤": "+", "└": "+", "─": "-", "┬": "+", "±": "+/-", "–": "-"})
_WIDEST, _NARROWEST = 160, 24


@dataclass(frozen=True)
class Pen:
    colour: str
    sign: str = ""  # none for Braille


def is_unicode() -> bool:
    return (sys.stdout.encoding or "").lower().startswith("utf")


def print_chart(chart: Chart) -> None:
    out, size = console(), shutil.get_terminal_size()
    has_colour = bool(out.color_system) and not out.no_color
    lines = chart_lines(chart, size.columns, size.lines, unicode=is_unicode(), colour=has_colour)
    out.print(Text("\n").join(lines), soft_wrap=True)
    if len({line.index for line in chart.lines}) > len(_SIGNS):
        warn(words.styles_repeat(len(_SIGNS)))


def chart_lines(chart: Chart, width: int, height: int, *, unicode: bool, colour: bool) -> list[Text]:
    """The panels, one below the other, and then the legend."""
    labels, panels = words.legend(chart, short=False), [panel for panel in chart.panels if panel.lines]
    in_dots = unicode and len(labels) <= (len(_COLOURS) if colour else 1)
    pens = {
        index: Pen(_COLOURS[place % len(_COLOURS)], "" if in_dots else _SIGNS[place % len(_SIGNS)])
        for place, index in enumerate(labels)
    }
    rows = min(max((height - len(labels) - 3) // len(panels) - 5, 8), 20)
    scales = [value_axis(panel.extent(), rows // 3 + 2, log=panel.log) for panel in panels]
    margin = max((len(label) for y in scales for label in y.ticks.values()), default=0)
    columns = max(min(width, _WIDEST) - margin - 2, _NARROWEST)
    x, lines = words.x_axis(chart, columns // 10), list[Text]()
    for panel, y in zip(panels, scales, strict=True):
        lines.append(text(words.panel_title(panel), "bold"))
        ticks = {int(_rows(np.array(value), y, panel.log, 4 * rows)) // 4: label for value, label in y.ticks.items()}
        for row, cells in enumerate(_canvas(panel, pens, x, y, columns, rows)):
            lines.append(Text(f"{ticks.get(row, ''):>{margin}} {'┤' if row in ticks else '│'}") + cells)
        lines += [Text(" " * (margin + 1)) + line for line in _x_axis(panel, pens, x, columns)] + [Text()]
    lines += _legend(chart, labels, pens)
    for line in lines:
        line.rstrip()
        line.plain = line.plain if unicode else line.plain.translate(_IN_ASCII)
    return lines


def small_plot(chart: Chart, width: int, height: int) -> list[Text]:
    """One run's first panel in `height` lines and one more; nothing if it has no shape to show."""
    panel = chart.panels[0]
    extent = panel.extent()
    if not extent or extent[0] == extent[1] or np.isfinite(panel.lines[0].y).sum() < 3:
        return []
    x, y = Axis(*chart.extent(), {}), Axis(*extent, {})
    labels = [spell.number(y.high, 3), *[""] * (height - 2), spell.number(y.low, 3)]
    margin, rows = max(map(len, labels)), _canvas(panel, {0: Pen(_COLOURS[0])}, x, y, width, height)
    lines = [Text(f"{label:>{margin}} ┤", _COLOURS[0]) + row for label, row in zip(labels, rows, strict=True)]
    first, last, gaps = f"step {x.low:,.0f}", f"{x.high:,.0f}", len(panel.lines[0].non_finite)
    title = words.panel_title(panel) + f", NaN at {spell.plural(gaps, 'step')}" * bool(gaps)
    footer = first + f" {title} ".center(width - len(first) - len(last)) + last
    return [*lines, text(" " * (margin + 2) + footer, _COLOURS[0])]


def _columns(values: Array, x: Axis, count: int) -> Array:
    return np.asarray(((values - x.low) / (x.high - x.low) * count).astype(int).clip(0, count - 1))


def _rows(values: Array, y: Axis, log: bool, count: int) -> Array:
    """From the top; NaN stays NaN."""
    low, high = np.log([y.low, y.high]) if log else (y.low, y.high)
    values = np.log(np.maximum(values, y.low)) if log else values
    return np.asarray(np.rint((high - values) / (high - low) * (count - 1)))


def _spans(xs: Array, rows: Array, x: Axis, count: int) -> tuple[Array, Array]:
    """The highest and the lowest row of a curve in each column; NaN in a gap."""
    order = np.argsort(xs, kind="stable")
    edges = np.rint(np.interp(np.linspace(x.low, x.high, count + 1), xs[order], rows[order], left=np.nan, right=np.nan))
    top, bottom = np.fmin(edges[:-1], edges[1:]), np.fmax(edges[:-1], edges[1:])
    np.fmin.at(top, _columns(xs, x, count), rows)
    np.fmax.at(bottom, _columns(xs, x, count), rows)
    return top, bottom


def _canvas(panel: Panel, pens: dict[int, Pen], x: Axis, y: Axis, width: int, height: int) -> list[Text]:
    def dots(xs: Array, upper: Array, lower: Array) -> Array:
        """The Braille pattern of each cell, for all that lies between two curves."""
        top = _spans(xs, _rows(upper, y, panel.log, 4 * height), x, 2 * width)[0]
        bottom = _spans(xs, _rows(lower, y, panel.log, 4 * height), x, 2 * width)[1]
        rows = np.arange(4 * height)[:, None]
        lit = ((rows >= top) & (rows <= bottom)).reshape(height, 4, width, 2)
        return np.asarray((lit * _DOTS[None, :, None, :]).sum(axis=(1, 3)))

    cells = [[(" ", "")] * width for _ in range(height)]
    for line in panel.lines:
        if line.deviation is not None:
            for row, column in np.argwhere(dots(line.x, line.y + line.deviation, line.y - line.deviation)):
                cells[row][column] = _BAND, f"dim {pens[line.index].colour}"
    taken = np.zeros((height, width), int)
    for line in panel.lines:
        pen, own = pens[line.index], dots(line.x, line.y, line.y)
        for row, column in np.argwhere(own):
            braille = chr(0x2800 + (own[row, column] | taken[row, column]))
            is_shared = taken[row, column] > 0
            cells[row][column] = (
                (_SHARED if pen.sign else braille, "") if is_shared else (pen.sign or braille, pen.colour)
            )
        taken |= own
    return [Text.assemble(*row) for row in cells]


def _x_axis(panel: Panel, pens: dict[int, Pen], x: Axis, width: int) -> list[Text]:
    rule, labels = [("─", "")] * width, ""
    for value, label in x.ticks.items():
        column = int(_columns(np.array(value), x, width))
        start = min(max(column + 1 - len(label) // 2, 0), width + 1 - len(label))
        if start > len(labels) or not labels:
            rule[column], labels = ("┬", ""), labels.ljust(start) + label
    for line in panel.lines:
        for column in np.unique(_columns(line.non_finite, x, width)):
            rule[column] = _NAN, f"bold {pens[line.index].colour}"
    return [Text.assemble("└", *rule), Text(labels), Text(x.title.center(width))]


def _legend(chart: Chart, labels: dict[int, str], pens: dict[int, Pen]) -> Iterator[Text]:
    for index, label in labels.items():
        is_broken = any(len(line.non_finite) for line in chart.lines if line.index == index)
        remark = f"  ({_NAN} on the axis: {words.NON_FINITE})" * is_broken
        yield Text.assemble((3 * (pens[index].sign or "⠶"), pens[index].colour), " ", label, (remark, "dim"))
    if len(labels) > 1:
        yield Text(f"{3 * (_SHARED if any(pen.sign for pen in pens.values()) else '⠶')} where they overlap")
    if caption := words.caption(chart):
        yield Text(caption + f"; {_BAND * 3} is the band" * bool(chart.groups), "dim")
