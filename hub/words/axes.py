"""An axis's range, its round ticks and their labels: 1.2B, 3e-4, 14:00."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal

_SUFFIXES = ((12, "T"), (9, "B"), (6, "M"), (3, "k"))
_TIME_UNITS = ((86400, "days"), (3600, "h"), (60, "min"))
_CLOCK_STEPS_S = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 10800, 21600, 43200, 86400)
_EPOCH = datetime(1970, 1, 1)
_COUNTED = {"step": "Step", "tokens": "Tokens", "samples": "Samples"}


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: dict[float, str]
    title: str = ""


def value_axis(extent: tuple[float, float] | None, most: int, *, log: bool, margin: float = 0) -> Axis:
    """With at most `most` ticks, and room of `margin` times the range at each end."""
    if extent is None:
        return Axis(1, 10, {})
    low, high = extent
    if high - low <= 1e-9 * abs(high):
        low, high = sorted((low / 2, high * 1.5)) if high else (-1, 1)
    if not log:
        low = 0 if 0 < low <= 0.02 * high else low
        room = (high - low) * margin
        return Axis(low - room, high + room, _labelled(_round_values(low - room, high + room, most)))
    factor = 10 ** min((math.log10(high) - math.log10(low)) * margin, 3)
    low, high = low / factor or low, high * factor
    if high < 8 * low:
        return Axis(low, high, _labelled(_round_values(low, high, most)))
    return Axis(low, high, {value: _labelled([value])[value] for value in _powers(low, high, most)})


def run_axis(name: str, extent: tuple[float, float], most: int) -> Axis:
    """One of `series.AXES`."""
    low, high = extent
    if low == high:
        half = 1000 if name == "wall" else 1
        low, high = low - half, high + half
    if name == "wall":
        return _clock_axis(low, high, most)
    if 0 < low <= 0.05 * high:
        low = 0
    if name in _COUNTED:
        return Axis(low, high, _labelled(_round_values(low, high, most, finest=1)), _COUNTED[name])
    size, unit = next(((size, unit) for size, unit in _TIME_UNITS if high >= 3 * size), (1, "s"))
    ticks = _labelled(_round_values(low / size, high / size, most))
    return Axis(low, high, {value * size: label for value, label in ticks.items()}, f"Elapsed time, {unit}")


def _clock_axis(low_ms: float, high_ms: float, most: int) -> Axis:
    low, high, most = low_ms / 1000, high_ms / 1000, max(most * 2 // 3, 2)  # its labels are long
    step = next((step for step in _CLOCK_STEPS_S if (high - low) / step < most), None)
    step = step or 86400 * math.ceil((high - low) / 86400 / most)
    first, last = (_EPOCH + timedelta(seconds=seconds) for seconds in (low, high))
    is_one_day = first.date() == last.date()
    form = "%m-%d" if step >= 86400 else "%H:%M:%S" if step < 60 else "%H:%M" if is_one_day else "%m-%d %H:%M"
    moments = range(math.ceil(low / step) * step, math.floor(high) + 1, step)
    ticks = {1000.0 * at: f"{_EPOCH + timedelta(seconds=at):{form}}" for at in moments}
    return Axis(low_ms, high_ms, ticks, f"Time, {'on' if is_one_day else 'from'} {first:%Y-%m-%d}")


def _round_values(low: float, high: float, most: int, finest: float = 0) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten: as many as fit, and two even if those do not."""
    power, found = math.floor(math.log10(high - low)) + 1, list[float]()
    for step in (Decimal(digit).scaleb(power - finer) for finer in range(4) for digit in (5, 2, 1)):
        multiples = range(math.ceil(Decimal(repr(low)) / step), math.floor(Decimal(repr(high)) / step) + 1)
        if step < finest or (len(multiples) > most and len(found) > 1):
            break
        found = [float(multiple * step) for multiple in multiples]
    return found


def _powers(low: float, high: float, most: int) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for digits in ((1, 2, 5), (1, 3), (1,)):
        found = [value for power in powers for digit in digits if low <= (value := float(f"{digit}e{power}")) <= high]
        if len(found) <= most:
            return found
    return found[:: math.ceil(len(found) / most)]


def _labelled(values: Sequence[float]) -> dict[float, str]:
    """Exact, so that neighbours differ, and all in one style."""
    largest = max(map(abs, values), default=0)
    exact = {value: Decimal(repr(value)).normalize() for value in values}
    if largest >= 1e15 or 0 < largest < 1e-3:
        return {value: f"{digits:e}".replace("+", "") if value else "0" for value, digits in exact.items()}
    if largest >= 1e4:
        power, suffix = next(pair for pair in _SUFFIXES if largest >= 10 ** pair[0])
        return {value: f"{digits.scaleb(-power):f}{suffix}" if value else "0" for value, digits in exact.items()}
    decimals = max((len(f"{digits:f}".partition(".")[2]) for digits in exact.values()), default=0)
    return {value: f"{value:,.{decimals}f}" for value in values}
