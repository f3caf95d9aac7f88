"""A chart as PNG, SVG or PDF, sized for a paper's column. The same chart gives the same bytes.

Importing this needs the `plot` extra. It needs no display, and ignores the user's matplotlibrc.
"""

import io
import math
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.lines import Line2D
from rich.cells import cell_len, chop_cells

from hub.analysis.chart import Chart, Line, Panel
from hub.words import chart as words
from hub.words.axes import Axis, value_axis
from parsers.model.schema import Array

_COLUMN_IN, _PAGE_IN, _PANEL_IN, _X_LABELS_IN = 3.3, 6.8, 1.75, 0.4
_MOST_STACKED, _MOST_NARROW_LINES = 3, 16
_LEGEND_CELLS, _TITLE_CELLS = 44, 26  # characters on a line
_FEW_POINTS, _MARKERS_A_LINE, _NAN_MARKS = 25, 7, 45
_FONT, _INK, _GREY = "DejaVu Sans", "#222222", "#666666"  # the font comes with matplotlib
# Okabe and Ito's colours without the yellow, dark and light in turn. The three lengths share no factor, so that
# neighbours differ in everything and a style comes again only after 252 lines.
_COLOURS = ("#0072B2", "#E69F00", "#000000", "#009E73", "#D55E00", "#56B4E9", "#CC79A7")
_DASHES = ("solid", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))
_MARKERS = "os^Dv<>ph"
_STYLES = len(_COLOURS) * len(_DASHES) * len(_MARKERS)
_SETTINGS = {
    "font.size": 8,
    "text.parse_math": False,
    "text.color": _INK,
    "axes.labelcolor": _INK,
    "axes.edgecolor": _GREY,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#E6E6E6",
    "grid.linewidth": 0.5,
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in {"labelsize": 7, "labelcolor": _INK}.items()},
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in {"color": _GREY, "major.width": 0.6}.items()},
    "lines.linewidth": 1.0,
    "lines.markersize": 3,
    "lines.markeredgewidth": 0.7,
    "legend.fontsize": 7,
    "legend.title_fontsize": 7,
    "legend.frameon": False,
    "legend.handlelength": 2.8,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.2,
    "legend.labelspacing": 0.35,
    "savefig.dpi": 300,
    "pdf.fonttype": 42,  # TrueType: publishers refuse Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "trainhub",
}
_UNDATED: dict[str, dict[str, None]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


def write_picture(chart: Chart, out: Path, kind: str) -> list[str]:
    """`kind` is png, svg or pdf. Returns warnings."""
    labels = words.legend(chart, short=True)
    fonts, lacking = _fonts_for([*labels.values(), *map(words.panel_title, chart.panels)])
    drawn = io.BytesIO()
    with matplotlib.style.context(["default", _SETTINGS | {"font.family": fonts}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure(chart).savefig(drawn, format=kind, metadata=_UNDATED[kind])
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_bytes(drawn.getvalue())
    notes = [words.no_font(lacking, kind)] if lacking else []
    return notes + [words.styles_repeat(_STYLES)] * (len(labels) > _STYLES)


def _fonts_for(texts: Iterable[str]) -> tuple[list[str], str]:
    """The families that have the texts' characters, and the characters that none has."""
    own = font_manager.get_font(font_manager.findfont(_FONT))
    families, lacking = [_FONT], [one for one in dict.fromkeys("".join(texts)) if not own.get_char_index(ord(one))]
    # Not matplotlib's cached list, which lacks a font that was installed after our warning.
    for path in sorted(font_manager.findSystemFonts(), key=_plainest_first) if lacking else ():
        try:
            font = FT2Font(path)
            if (rest := [one for one in lacking if not font.get_char_index(ord(one))]) != lacking:
                font_manager.fontManager.addfont(path)
                families, lacking = [*families, font.family_name], rest
        except (OSError, RuntimeError):  # damaged, or of bitmaps only
            continue
        if not lacking:
            break
    return [*families, "sans-serif"], "".join(lacking)


def _plainest_first(path: str) -> tuple[bool, bool, str]:
    name = Path(path).name.lower()
    return not any(word in name for word in ("sans", "hei", "gothic", "pingfang")), "regular" not in name, path


def figure(chart: Chart) -> Figure:
    panels = [panel for panel in chart.panels if panel.lines]
    labels = words.legend(chart, short=True)
    columns = 1 if len(panels) <= _MOST_STACKED else 2
    rows = math.ceil(len(panels) / columns)
    width = _PAGE_IN if columns > 1 or len(labels) > _MOST_NARROW_LINES else _COLUMN_IN
    height = rows * _PANEL_IN * (1.5 if width > _COLUMN_IN and columns == 1 else 1) + _X_LABELS_IN
    drawn = Figure(figsize=(width, height), layout="constrained")
    styles = {index: _style(place, len(labels)) for place, index in enumerate(labels)}
    x = words.x_axis(chart, 7)
    for place, panel in enumerate(panels):
        axes = drawn.add_subplot(rows, columns, place + 1)
        _draw_panel(axes, panel, x, styles)
        if place + columns >= len(panels):
            axes.set_xlabel(x.title)
        else:
            axes.tick_params(labelbottom=False)
    drawn.align_ylabels()
    entries = [(Line2D([], [], **styles[index]), label) for index, label in labels.items()]
    if any(len(line.non_finite) for line in chart.lines):
        entries.append((Line2D([], [], color=_INK, marker="x", linestyle="none"), words.NON_FINITE))
    drawn.set_figheight(height + _add_legend(drawn, entries, words.caption(chart)))
    return drawn


def _style(place: int, lines: int) -> dict[str, Any]:
    style = {"color": _COLOURS[place % len(_COLOURS)], "linestyle": _DASHES[place % len(_DASHES)]}
    markers = {"marker": _MARKERS[place % len(_MARKERS)], "markerfacecolor": "white"}
    return style | (markers if lines > len(_DASHES) else {})


def _draw_panel(axes: Axes, panel: Panel, x: Axis, styles: dict[int, dict[str, Any]]) -> None:
    broken = [line for line in panel.lines if len(line.non_finite)]
    y = value_axis(panel.extent(), 7, log=panel.log, margin=0.05)
    axes.set_yscale("log" if panel.log else "linear")
    axes.minorticks_off()
    axes.set_xticks(list(x.ticks), list(x.ticks.values()))
    axes.set_yticks(list(y.ticks), [label.replace("-", "−") for label in y.ticks.values()])
    room = 0.015 * (x.high - x.low)
    axes.set(xlim=(x.low - room, x.high + room), ylim=(y.low, y.high))
    axes.set_ylabel(_wrapped(words.panel_title(panel), _TITLE_CELLS))
    axes.grid(axis="y")
    for place, line in enumerate(panel.lines):
        _draw_line(axes, line, styles[line.index], (place + 0.5) / len(panel.lines))
    for place, line in enumerate(broken):
        # Above the panel, since these have no value; and no closer than can be told apart.
        slots = np.floor((line.non_finite - x.low) / (x.high - x.low) * _NAN_MARKS)
        marks = line.non_finite[np.unique(slots, return_index=True)[1]]
        above = np.full(len(marks), 1.02 + 0.04 * (place % 5))
        colour = styles[line.index]["color"]
        axes.plot(marks, above, "x", color=colour, transform=axes.get_xaxis_transform(), clip_on=False)


def _draw_line(axes: Axes, line: Line, style: dict[str, Any], phase: float) -> None:
    """`phase` shifts the markers, so that those of equal curves do not cover each other."""
    colour = style["color"]
    if line.raw:
        axes.plot(line.raw.x, line.raw.y, color=colour, alpha=0.25, linewidth=0.5, zorder=1.5)
    if line.deviation is not None:
        axes.fill_between(line.x, line.y - line.deviation, line.y + line.deviation, color=colour, alpha=0.25, lw=0)
    dots: dict[str, Any] = {} if "marker" in style else {"marker": "o", "markersize": 2}
    axes.plot(line.x, line.y, markevery=_marked(line, phase, spaced=not dots), **style, **dots)


def _marked(line: Line, phase: float, *, spaced: bool) -> Array:
    """Every point of a short line. Of a long one, those between two gaps, which no stroke shows."""
    finite = np.isfinite(line.y)
    if len(finite) <= _FEW_POINTS:
        return finite
    marked: Array = finite & ~np.append(finite[1:], False) & ~np.append(False, finite[:-1])
    if spaced:
        marked[((np.arange(_MARKERS_A_LINE) + phase) / _MARKERS_A_LINE * len(finite)).astype(int)] = True
    return marked


def _add_legend(drawn: Figure, entries: list[tuple[Line2D, str]], caption: str) -> float:
    """Below the panels, in as many columns as fit. Returns its height in inches."""
    handles, labels = [handle for handle, _ in entries], [_wrapped(label, _LEGEND_CELLS) for _, label in entries]
    most = min(len(entries), int(drawn.get_figwidth() / 0.8))
    for columns in sorted({math.ceil(len(entries) / math.ceil(len(entries) / n)) for n in range(1, most + 1)})[::-1]:
        drawn.legends.clear()
        legend = drawn.legend(handles, [" "] * len(labels), loc="outside lower center", ncols=columns, title=caption)
        legend.get_title().set_color(_GREY)
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)  # given at once, a label that begins with `_` may be left out
        width, height = (pixels / drawn.dpi for pixels in legend.get_window_extent().size)
        if width <= drawn.get_figwidth() - 0.1:
            break
    drawn.set_figwidth(max(drawn.get_figwidth(), width + 0.1))
    return float(height)


def _wrapped(text: str, cells: int) -> str:
    """Broken after a space or a slash where that is possible. Nothing is cut."""
    lines = [""]
    for word in re.findall(r"[^ /_]*[ /_]?", text):
        for piece in chop_cells(word, cells):
            if cell_len((lines[-1] + piece).rstrip()) > cells:
                lines.append("")
            lines[-1] += piece
    return "\n".join(map(str.rstrip, lines))
