"""Steps for a log that has lost dicts: up to 0.17, W&B writes frames of the bar over some of them."""

import math
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from parsers.formats.huggingface.clues import MOST_FRAMES, Clues, Stop
from parsers.formats.huggingface.schedule import whole_multiple

USUAL_SPACINGS = (1, 10, 50, 100, 5, 20, 25, 500, 2, 200, 1000, 250)  # the likeliest first


def may_have_gaps(clues: Clues) -> bool:
    """Frames and dicts take turns. Many frames and then many dicts are a buffer's work."""
    framed = [stop for stop in clues.stops if stop.frames]
    is_buffered = any(min(stop.frames, stop.until - stop.after) >= MOST_FRAMES for stop in framed)
    return len(framed) > 1 and not is_buffered


def spacing_with_gaps(clues: Clues) -> int:
    """Each line, be it a frame or a dict, stands for about one logging step."""
    paces = [float(stop.stride) for stop in clues.stops if stop.frames == MOST_FRAMES]
    for earlier, stop in pairwise(clues.stops):
        if earlier.until == stop.after and stop.frames < MOST_FRAMES:
            paces.append((stop.last - earlier.last) / (stop.frames + earlier.until - earlier.after))
    pace = max(median(paces or [1]), 1)
    # A dict that has survived beside its own frame makes two lines of one step.
    near = [spacing for spacing in USUAL_SPACINGS if 0.7 * pace <= spacing <= 2.3 * pace]
    nearest = min(near, key=lambda spacing: abs(math.log(spacing / pace)), default=round(pace))
    return max((spacing for spacing in near if _suits_frames(spacing, clues)), default=nearest)


def _suits_frames(spacing: int, clues: Clues) -> bool:
    steps = [stop.last for stop in clues.stops if stop.until > stop.after]
    on_grid = sum(abs(step / spacing - round(step / spacing)) <= 0.1 for step in steps)
    return on_grid > 0.8 * len(steps) and clues.stops[-1].after * spacing <= clues.stops[-1].last


@dataclass
class Trail:
    """The latest dict that was placed. Its `slot` is its step divided by the spacing."""

    slot: int = 0
    lr: float = 0
    slope: float = 0  # of the learning rate, for each slot

    def next_slot(self, stop: Stop, rates: list[float], spacing: int) -> int:
        """The slot of the first dict below a stop. `rates` are those of all the dicts down to the next stop."""
        shown, length = round(stop.last / spacing), len(rates)
        slope = self._slope_before(rates)
        # A warm-up rises from 0, so it gives the slot itself; any other schedule gives the gap since the last dict.
        gap = whole_multiple(rates[0] - self.lr, slope) if self.slot else None
        for slot in (whole_multiple(rates[0], slope, within=0.001), gap and self.slot + gap):
            if slot and max(shown - length - 1, self.slot + 1) <= slot <= shown + 2:
                return slot
        if not self.slot:
            return max(shown - length + 1, 1)
        overwritten = min(max(self.slot + 1 + stop.frames, shown - length), shown + 1)
        return max(overwritten if length > 1 else shown, self.slot + 1)

    def _slope_before(self, rates: list[float]) -> float:
        """0 where the schedule turns."""
        if len(rates) < 2:
            return self.slope
        after = rates[1] - rates[0]
        if not self.slope:
            return after
        return (self.slope + after) / 2 if 0.2 < after / self.slope < 5 else 0

    def move_to(self, slot: int, lr: float) -> None:
        self.slope = (lr - self.lr) / (slot - self.slot) if self.slot else 0
        self.slot, self.lr = slot, lr
