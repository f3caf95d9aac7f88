"""The course of a script's steps, by which one odd line is told from a restart, a new stage or a stray."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from parsers.formats.generic.keys import Loss
from parsers.formats.generic.line import Reading
from parsers.plugin import Line, Values

_LONGEST_LEAP = 20  # usual gaps, by which a line of another layout may be ahead
_SAMPLED = 6
_SHORTEST_STEP_S = 0.005


class StepLine(NamedTuple):
    line: Line
    values: Values
    printed: int  # its count
    epoch: float | None
    total: int | None
    counter: int  # the rank of its counter's key
    loss: int  # and of its loss's
    trainer: str
    epochs_from_1: bool
    bare_time: bool
    time_has_unit: bool
    in_block: bool = False  # its later lines may bring more names

    @property
    def names(self) -> set[str]:
        return self.values.keys() - {"timestamp", "eval_loss"}

    @property
    def layout(self) -> str:
        return " ".join(sorted(self.names))[:300]

    def is_like(self, other: "StepLine") -> bool:
        if self.in_block or other.in_block:
            return self.in_block == other.in_block
        return len(self.names & other.names) >= 0.7 * len(self.names | other.names)

    def is_same_loop(self, other: "StepLine") -> bool:
        return self.is_like(other) and self.total == other.total

    def is_copy_of(self, other: "StepLine") -> bool:
        return self.is_like(other) and (self.epoch, self.printed) == (other.epoch, other.printed)

    def kept(self) -> "StepLine":
        return self._replace(line=self.line.kept())

    def has_better_loss(self, other: "StepLine") -> bool:
        """nanoGPT prints an estimate of the training loss beside the validation loss, and then the step's own."""
        follows_estimate = "eval_loss" in other.values and "eval_loss" not in self.values and self.names != other.names
        return self.loss < other.loss or follows_estimate

    def goes_on_from(self, earlier: "StepLine") -> bool:
        return (self.epoch or 0, self.printed) > (earlier.epoch or 0, earlier.printed)


def step_line(line: Line, values: Values, reading: Reading, heading_epoch: int | None) -> StepLine:
    """`heading_epoch` is the one that a line of its own has announced."""
    return StepLine(
        line,
        values,
        int(values["step"]),
        values["epoch"] // 1 if math.isfinite(values.get("epoch", math.nan)) else heading_epoch,
        int(values.get("_total", 0)) or None,
        int(reading.ranks["step"]),
        int(reading.ranks.get("loss", Loss.POLICY)),
        reading.trainer.name if reading.trainer else "",
        bool(reading.trainer and reading.trainer.epochs_from_1),
        reading.has_bare_time,
        reading.time_has_unit,
    )


@dataclass
class Course:
    latest: StepLine | None = None  # that made a row
    gap: int = 0  # the steps between the last two rows
    held: list[StepLine] = field(default_factory=list)  # they do not fit, so the next lines decide

    def is_leap(self, ahead: int) -> bool:
        return bool(self.gap) and ahead > _LONGEST_LEAP * self.gap


@dataclass
class BareTimes:
    """The first values of a key that only says `time`: a step's, an interval's, or the time since the start?"""

    seen: list[tuple[int, float, int | None]] = field(default_factory=list)  # step, value and stamp

    @property
    def is_open(self) -> bool:
        return 0 < len(self.seen) < _SAMPLED

    @property
    def may_span_steps(self) -> bool:
        """The lines skip steps, and no clock tells how long a step takes."""
        return len(self.seen) > 1 and self.seen[-1][2] is None and self.seen[-1][0] - self.seen[-2][0] > 1

    def add(self, step: int, seconds: float, stamp: int | None) -> bool:
        """True if that was the last one needed."""
        if len(self.seen) >= _SAMPLED or (self.seen and step <= self.seen[-1][0]):
            return False
        self.seen.append((step, seconds, stamp))
        return len(self.seen) == _SAMPLED

    def is_no_step_time(self) -> bool:
        if len(self.seen) < 3:
            return False
        (first, began, stamp), (last, ended, last_stamp) = self.seen[0], self.seen[-1]
        values = [seconds for _, seconds, _ in self.seen]
        rises = all(a <= b for a, b in pairwise(values)) and len(set(values)) >= 3
        if rises and ended - began >= _SHORTEST_STEP_S * (last - first):
            return True
        # The clock must leave room for so many steps of that length.
        elapsed = None if stamp is None or last_stamp is None else (last_stamp - stamp) / 1e6
        return elapsed is not None and elapsed > 0 and min(values[1:]) * (last - first) > 1.5 * elapsed + 2
