"""The ways in which frames and checkpoints can stand among the dicts, each as a test of a numbering."""

from collections.abc import Callable
from typing import NamedTuple

from parsers.formats.huggingface.clues import Clues, Stop


class Numbering(NamedTuple):
    """Dicts come every `spacing` steps."""

    spacing: int
    shift: int = 0  # dicts that came before this log began; -1 for the extra one of `logging_first_step`
    has_gaps: bool = False  # some dicts are lost, so they cannot be counted

    def step(self, ordinal: int) -> int:
        return max((ordinal + self.shift) * self.spacing, 1) if ordinal else 0


Layout = Callable[[Numbering, Clues], bool]


def _is_due_after(numbering: Numbering, ordinal: int, stop: Stop) -> bool:
    """The bar reaches a step before its dict is printed, but a checkpoint is saved after it."""
    due = numbering.step(ordinal + 1)
    return stop.last <= due and stop.saved < due


def dicts_late(numbering: Numbering, clues: Clues) -> bool:
    """A buffered stdout: no dict is printed before its step."""
    return all(numbering.step(stop.after) <= stop.first for stop in reversed(clues.stops))


def in_order(numbering: Numbering, clues: Clues) -> bool:
    """A terminal, a notebook, or a file that is not buffered."""
    return all(_is_due_after(numbering, stop.after, stop) for stop in clues.stops) and dicts_late(numbering, clues)


def frames_first(numbering: Numbering, clues: Clues) -> bool:
    """W&B's output.log: the bar is redrawn in place, above the dicts that are printed meanwhile."""
    return dicts_late(numbering, clues) and all(
        numbering.step(stop.until) <= stop.last and _is_due_after(numbering, stop.until, stop) for stop in clues.stops
    )


def frames_near(numbering: Numbering, clues: Clues) -> bool:
    """Each frame is from some moment of the dicts below it."""
    return dicts_late(numbering, clues) and all(_is_due_after(numbering, stop.until, stop) for stop in clues.stops)


def saves_in_order(numbering: Numbering, clues: Clues) -> bool:
    saves = [stop for stop in clues.stops if stop.saved]
    in_place = all(numbering.step(stop.after) <= stop.saved < numbering.step(stop.after + 1) for stop in saves)
    return bool(saves) and in_place and frames_near(numbering, clues)


def bar_late(numbering: Numbering, clues: Clues) -> bool:
    """The bar's stream arrives after the dicts, as under pdsh, but it is whole: it was redrawn once for each."""
    enough = len(clues.redraws) >= min(clues.seen, 3)
    return enough and all(numbering.step(ordinal) == step for ordinal, step in enumerate(clues.redraws, 1))


def anyhow(numbering: Numbering, clues: Clues) -> bool:
    return True
