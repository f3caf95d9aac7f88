"""What the learning rate says about steps. A script may use any schedule, so this proves nothing alone."""

import math
from itertools import pairwise
from typing import NamedTuple


class Sighting(NamedTuple):
    ordinal: int  # of a training dict, from 1
    epoch: float
    lr: float


def _resolution(rates: list[float]) -> float:
    """Version 5 prints four digits."""
    return max(rates) * (5e-4 if all(float(f"{rate:.4g}") == rate for rate in rates) else 1e-8)


def whole_multiple(change: float, slope: float, within: float = 0.15) -> int | None:
    ratio = change / slope if slope else 0
    return round(ratio) if 0.5 < ratio < 1e6 and abs(ratio - round(ratio)) < within else None


def shows_a_gap(rates: list[float]) -> bool:
    """Whether dicts are missing between the middle two of four."""
    if len(rates) < 4:
        return False
    before, middle, after = (later - earlier for earlier, later in pairwise(rates))
    is_smooth = abs(before) > 20 * _resolution(rates) and math.isclose(before, after, rel_tol=0.1)
    return is_smooth and (whole_multiple(middle, (before + after) / 2) or 0) > 1


def last_ordinal(samples: list[Sighting]) -> float | None:
    """The ordinal at which a linear or cosine decay reaches 0, which is the job's last step."""
    peak = max(range(len(samples)), key=lambda index: (samples[index].lr, index), default=0)
    # The highest sample may still belong to the warm-up.
    falling = samples[peak + (len(samples) - peak > 3) :]
    points = falling[:: -max((len(falling) - 1) // 3, 1)][:4][::-1]
    rates = [point.lr for point in points]
    if len(rates) < 3 or rates[-1] < 0 or any(earlier <= later for earlier, later in pairwise(rates)):
        return None
    drop = rates[0] - rates[-1]
    error, remaining = min(_linear(rates), _cosine(rates))
    if drop < 100 * _resolution(rates) or error > 0.01 * drop:
        return None
    return points[-1].ordinal + remaining * (points[-1].ordinal - points[-2].ordinal)


def _linear(rates: list[float]) -> tuple[float, float]:
    """How far the rates lie off the curve, and how many of their intervals it takes to reach 0."""
    slope = (rates[0] - rates[-1]) / (len(rates) - 1)
    return 3 * max(abs(earlier - later - slope) for earlier, later in pairwise(rates)), rates[-1] / slope


def _cosine(rates: list[float]) -> tuple[float, float]:
    """The root of such a rate is a sine of the time that remains. Three points fix it, and the fourth tests it."""
    if len(rates) == 4:
        first, second, third, fourth = map(math.sqrt, rates)
        if 0 < (cosine := (second + fourth) / (2 * third)) < 1:
            angle = math.acos(cosine)
            remaining = math.atan2(fourth * math.sin(angle), third - fourth * cosine) / angle
            return abs(2 * cosine * second - third - first) * 2 * first, remaining
    return math.inf, 0
