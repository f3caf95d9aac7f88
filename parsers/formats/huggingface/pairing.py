"""Pairs the Trainer's dicts with the steps at which its bar was redrawn for them."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from parsers.formats.huggingface.clues import Stop, rounding
from parsers.plugin import Line, Values

MOST_WAITING, _MOST_MARKS, _FEW_PAIRS = 256, 20_000, 3


class Mark(NamedTuple):
    """A redraw of the bar after a message."""

    step: int
    step_time_s: float | None


class Waiting(NamedTuple):
    values: Values
    line: Line
    stop: Stop | None = None  # what stands between a training dict and the one before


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
    pairs: int = 0

    @property
    def unmarked(self) -> int:
        """How many more training dicts are waiting than marks."""
        return sum("loss" in record.values for record in self.waiting) - len(self.marks)

    @property
    def has_misled(self) -> bool:
        """Whether the first marks were chance: lines of blanks, in a log whose other dicts have none."""
        return self.pairs < _FEW_PAIRS and self.unmarked > 1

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

    def step_time_at(self, step: int) -> float | None:
        """The bar's rate at a step that was found by counting. The marks up to it are used up."""
        while self.marks and self.marks[0].step < step:
            del self.marks[0]
        return self.marks.pop(0).step_time_s if self.marks and self.marks[0].step == step else None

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
        mark = self._lost_mark(values) or self.marks.pop(0)
        self.pairs += 1
        self.paired = Pair(mark.step, values.get("epoch", 0), mark.step - self.paired.step if self.paired else 0)
        return mark

    def _lost_mark(self, values: Values) -> Mark | None:
        """The next logging step, if the marks pass over it although this dict must be of it."""
        if not (self.paired and self.paired.spacing > 0):
            return None
        due, following = self.paired.step + self.paired.spacing, self.marks[0].step
        if following <= due or (following - due) % self.paired.spacing:
            return None
        earliest, latest = self.expected_steps(values)
        return Mark(due, None) if earliest <= due and (latest < following or self.unmarked > 0) else None
