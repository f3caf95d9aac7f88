"""A small line plot in Braille dots."""

import numpy as np

from hub.words import spell
from parsers.model.schema import Array

_DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])


def plot(x: Array, y: Array, width: int, height: int) -> list[str]:
    """Each column of dots spans the values that fall in it, so no spike is lost. `x` must rise."""
    x, y = x[np.isfinite(y)], y[np.isfinite(y)]
    if len(x) < 3 or not 0 < float(y.max()) - float(y.min()) < 1e300:
        return []
    across = np.linspace(x[0], x[-1], 2 * width + 1)
    edges = np.interp(across, x, y)
    low, high = np.minimum(edges[:-1], edges[1:]), np.maximum(edges[:-1], edges[1:])
    column = np.minimum(across.searchsorted(x, "right") - 1, 2 * width - 1)
    np.minimum.at(low, column, y)
    np.maximum.at(high, column, y)
    top, bottom = (np.rint((y.max() - part) / (y.max() - y.min()) * (4 * height - 1)) for part in (high, low))
    rows = np.arange(4 * height)[:, None]
    lit = ((rows >= top) & (rows <= bottom)).reshape(height, 4, width, 2)
    cells = (lit * _DOTS[None, :, None, :]).sum(axis=(1, 3))
    labels = [spell.number(float(y.max()), 3), *[""] * (height - 2), spell.number(float(y.min()), 3)]
    margin = max(map(len, labels))
    lines = [
        f"{label:>{margin}} ┤" + "".join(chr(0x2800 + dots) for dots in row)
        for label, row in zip(labels, cells, strict=True)
    ]
    first = f"step {x[0]:,}"
    return [*lines, " " * (margin + 2) + first + f"{x[-1]:,}".rjust(width - len(first))]
