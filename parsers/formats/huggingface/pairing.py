"""Pairs the Trainer's dicts with the steps at which its bar was redrawn for them."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from parsers.formats.huggingface.spacing import rounding
from parsers.plugin import Line, Values

MOST_WAITING, _MOST_MARKS = 256, 20_000


class Mark(NamedTuple):
    """A redraw of the bar after a message."""

    step: int
    step_time_s: float | None


class Waiting(NamedTuple):
    values: Values
    line: Line


class Pair(NamedTuple):
    step: int
    epoch: float
    spacing: int  # steps since the pair before


@dataclass
class Pairing:
    """Marks and dicts, each waiting for the other."""

    marks: list[Mark] = field(default_factory=list)
    eval_marks: list[int] = field(default_factory=list)
    waiting: list[Waiting] = field(default_factory=list)
    last_mark: int = 0
    paired: Pair | None = None  # the latest

    def forget_marks(self) -> None:
        self.marks, self.eval_marks, self.last_mark = [], [], 0

    def add_mark(self, mark: Mark) -> bool:
        is_new = mark.step > self.last_mark and len(self.marks) < _MOST_MARKS
        if is_new:
            self.marks.append(mark)
            self.last_mark = mark.step
        return is_new

    def add_eval_mark(self, step: int) -> None:
        self.eval_marks = [*self.eval_marks[-MOST_WAITING:], step]

    def expected_steps(self, values: Values) -> tuple[float, float]:
        """The steps between which a dict's epoch puts it, going by the last pair."""
        epoch, known = values.get("epoch", 0), self.paired
        if not known or known.epoch <= rounding(known.epoch):
            return 0, math.inf
        return (
            0.98 * known.step * (epoch - rounding(epoch)) / (known.epoch + rounding(known.epoch)),
            1.02 * known.step * (epoch + rounding(epoch)) / (known.epoch - rounding(known.epoch)),
        )

    def take_mark(self, values: Values) -> Mark:
        """The mark of a training dict. Marks that are too early for its epoch were some other message's."""
        while len(self.marks) > 1 and self.marks[0].step < self.expected_steps(values)[0]:
            del self.marks[0]
        mark = self.marks.pop(0)
        self.paired = Pair(mark.step, values.get("epoch", 0), mark.step - self.paired.step if self.paired else 0)
        return mark
