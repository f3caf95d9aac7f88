"""What a console says about the steps of its dicts, kept in a bounded space."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from parsers.formats.huggingface.schedule import Sighting, shows_a_gap
from parsers.plugin import Values

# Of a long run of frames, the fast path reads only three at each end.
MOST_FRAMES = 6
_MOST_SAMPLES, _FIRST_STOPS, _LAST_STOPS = 24, 8, 24


def rounding(epoch: float) -> float:
    """How far a printed epoch may be from the true one: it has two decimals, or from version 5 four digits."""
    return max(0.00501 if round(epoch, 2) == epoch else 0, epoch * 0.00051)


@dataclass
class Stop:
    """The steps that frames and checkpoints showed between one training dict and the next."""

    after: int  # training dicts above it
    until: int  # training dicts above the next stop
    first: int
    last: int
    frames: int = 0
    stride: int = 0  # between its last two steps
    saved: int = 0  # its latest checkpoint


class Ending(NamedTuple):
    """The summary dict: the job ended between these steps, unless it stopped early."""

    low: int
    high: int
    epoch: float
    stated: bool  # by the bar or the banner, and not worked out from the mean speed


def ending_of(summary: Values, total: object) -> Ending | None:
    epoch = summary["epoch"] if 0 < summary.get("epoch", 0) < 1e9 else 0
    if type(total) is int and 0 < total < 1e12:
        return Ending(total, total, epoch, True)
    seconds = summary.get("train_runtime", 0)
    steps = seconds * summary.get("train_steps_per_second", 0)
    if not (1 <= steps < 1e12 and 0 < seconds < 1e12):
        return None
    slack = 0.0005 * (seconds + steps)  # the speed has three decimals, and in version 5 the time has four digits
    return Ending(round(steps - slack), round(steps + slack), epoch, False)


@dataclass
class Clues:
    seen: int = 0  # training dicts
    samples: list[Sighting] = field(default_factory=list)  # evenly spaced
    every: int = 1  # dicts from one sample to the next
    opening: list[Sighting] = field(default_factory=list)
    latest: list[Sighting] = field(default_factory=list)
    stops: list[Stop] = field(default_factory=list)
    redraws: list[int] = field(default_factory=list)  # the first steps at which the bar was erased and drawn again
    ending: Ending | None = None
    has_gaps: bool = False  # the learning rate has jumped where a frame stands

    @property
    def sightings(self) -> list[Sighting]:
        return [seen for seen in (*self.latest[-1:], *self.opening, *self.samples) if 0 <= seen.epoch < 1e9]

    @property
    def open_stop(self) -> Stop | None:
        """The stop that no training dict has followed yet."""
        return self.stops[-1] if self.stops and self.stops[-1].after == self.seen else None

    @property
    def has_frames(self) -> bool:
        return any(stop.frames for stop in self.stops)

    def add_dict(self, epoch: float, lr: float) -> None:
        self.seen += 1
        sighting = Sighting(self.seen, epoch if math.isfinite(epoch) else -1, lr if math.isfinite(lr) else 0)
        self.latest = [*self.latest[-3:], sighting]
        if self.seen <= 3:
            self.opening.append(sighting)
        if self.seen % self.every == 0:
            self.samples.append(sighting)
        if len(self.samples) == _MOST_SAMPLES:
            self.samples, self.every = self.samples[1::2], self.every * 2
        if self.stops:
            self.stops[-1].until = self.seen
            if any(stop.frames and stop.after == self.seen - 2 for stop in self.stops[-2:]):
                self.has_gaps |= shows_a_gap([seen.lr for seen in self.latest])

    def add_frame(self, count: int) -> None:
        stop = self._reach(count)
        stop.frames = min(stop.frames + 1, MOST_FRAMES)

    def add_checkpoint(self, step: int) -> None:
        # Each rank may announce a save, and some do so late.
        if all(stop.saved < step for stop in self.stops):
            self._reach(step).saved = step

    def add_redraw(self, step: int) -> None:
        if len(self.redraws) < 3 and step > max(self.redraws, default=0):
            self.redraws.append(step)

    def forget_bar(self) -> None:
        self.stops, self.redraws = [], []

    def _reach(self, step: int) -> Stop:
        if not (stop := self.open_stop):
            stop = Stop(self.seen, self.seen, step, step)
            self.stops = [*self.stops[:_FIRST_STOPS], *self.stops[_FIRST_STOPS:][-_LAST_STOPS:], stop]
        if step > stop.last:
            stop.stride, stop.last = step - stop.last, step
        return stop
