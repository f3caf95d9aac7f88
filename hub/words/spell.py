"""Numbers as people read them: 3e-05, 1.2B, 2 h 14 min."""

from __future__ import annotations

import contextlib
import math
import os
import re
from collections.abc import Sequence
from datetime import datetime

MISSING = "–"
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return MISSING
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(value)
    if 0 < abs(value) < 1e-3 or abs(value) >= 1e9:
        return re.sub(r"\.?0+e", "e", f"{value:.{digits - 1}e}")
    return f"{value:,.0f}" if abs(value) >= 10**digits else f"{value:.{digits}g}"


def count(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return number(value)
    for size, letter in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size * 0.9995 and abs(value) >= 1e4:
            return f"{value / size:.3g}{letter}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def roughly(text: str, estimated: object) -> str:
    """For a table's cell, which has no room for the word."""
    return f"~{text}" if estimated and text != MISSING else text


def whole(value: int | None) -> str:
    return MISSING if value is None else f"{value:,}"


def progress(step: int | None, total: object) -> str:
    return f"{step:,} / {total:,}" if step is not None and isinstance(total, int) else whole(step)


def short_path(path: str) -> str:
    """Relative, where the file is below the working directory."""
    with contextlib.suppress(OSError):  # that may have been deleted
        return path.removeprefix(os.getcwd().rstrip("/") + "/")
    return path


def plural(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'s' * (amount != 1)}"


def setting(value: object) -> str:
    """Without the noise of a float that a script worked out, such as 0.0006000000000000001."""
    return MISSING if value is None else str(float(f"{value:.15g}") if isinstance(value, float) else value)


def some(names: Sequence[str], most: int = 3) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + f" and {more:,} more" * (more > 0)


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def percent(fraction: float | None) -> str:
    return MISSING if fraction is None else f"{fraction:.1%}"


def duration(seconds: float | None) -> str:
    if seconds is None or not math.isfinite(seconds):
        return MISSING
    if seconds < 59.5:
        return f"{seconds * 1000:.3g} ms" if 0 < seconds < 0.9995 else f"{seconds:.3g} s"
    for big, small, size, step in (("d", "h", 86400, 3600), ("h", "min", 3600, 60), ("min", "s", 60, 1)):
        if (total := round(seconds / step)) * step >= size:
            first, second = divmod(total, size // step)
            return f"{first} {big} {second} {small}" if second else f"{first} {big}"
    raise AssertionError(seconds)


def size(amount: int) -> str:
    for unit, bits in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if amount >> bits:
            return f"{amount / (1 << bits):,.1f} {unit}".replace(".0 ", " ")
    return plural(amount, "byte")


def moment(time: datetime | None) -> str:
    return MISSING if time is None else f"{time:%Y-%m-%d %H:%M}"


def printable(text: str) -> str:
    """With the characters that steer a terminal made visible."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
