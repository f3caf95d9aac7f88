"""How each run is drawn, and the legend that says so."""

import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dash import html

from dashboards.widgets import Node, data, long

# Okabe and Ito's colours and two of Tol's, then more hues. All are of middling lightness, to serve both themes.
COLOURS = ("#2b83d6", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8f77d8", "#999933")
_MORE_COLOURS = ("#d6336c", "#74c043", "#a0703c", "#7d8696")
_KEYS_IN_SIGHT = 20
_DASHES = ("solid", "dash", "dot", "dashdot")


class Pen(NamedTuple):
    colour: str
    dash: str = "solid"


def pens_in_order(names: Sequence[str]) -> dict[str, Pen]:
    """The most distinct come first, and 48 are told apart."""
    every = [Pen(colour, dash) for dash in _DASHES for colour in (*COLOURS, *_MORE_COLOURS)]
    return {name: every[index % len(every)] for index, name in enumerate(names)}


def pens(names: Sequence[str]) -> dict[str, Pen]:
    """Among a few, a run keeps its colour from page to page if that is free."""
    if len(names) > len(COLOURS):
        return pens_in_order(names)
    chosen: dict[str, Pen] = {}
    for name in names:
        start = zlib.crc32(name.encode(errors="replace")) % len(COLOURS) if len(names) > 1 else 0
        free = (pen for pen in map(Pen, COLOURS[start:] + COLOURS[:start]) if pen not in chosen.values())
        chosen[name] = next(free)
    return chosen


def key(name: str, pen: Pen, label: Node = None) -> Node:
    """Pointing at it singles out the lines of that name."""
    swatch = html.I(className=f"pen {pen.dash}", style={"color": pen.colour})
    return html.Span([swatch, label or name], className="key", **data(line=name))


def legend(chosen: Mapping[str, Pen]) -> Node:
    keys = [key(name, pen) for name, pen in chosen.items()]
    if len(keys) <= _KEYS_IN_SIGHT:
        return html.Div(keys, className="keys")
    return long(html.Div(keys, className="keys scrolls"), f"{len(keys):,} names")
