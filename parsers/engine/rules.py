"""The interface of a log format, built in or plugged in."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from parsers.text.cells import EPOCH, Field, Slot, Table
from parsers.text.lines import Line

if TYPE_CHECKING:
    from parsers.engine.recorder import Recorder

Handler = TypeVar("Handler", bound=Callable[..., Any])
FindSlots = Callable[[Line, re.Match[str]], list[Slot]]


class Level(IntEnum):
    """Who numbers the steps. Within an attempt, only the highest level that printed a step makes rows."""

    EPOCHS = 1
    ENGINE = 2
    SCRIPT = 3
    TRAINER = 4
    PLUGIN = 5
    EVALUATION = 7  # a row that holds only an evaluation is always kept


class Role(IntEnum):
    """What a line of cells does in a steady run. Declaring it lets long stretches be read column by column."""

    STEP = 1  # makes the row of its `step`, plus a constant
    AFTER = 2  # adds to the latest row
    TICK = 3  # a frame that only counts
    ERASE = 4  # clears the bar for a BEFORE line
    BEFORE = 5  # makes the row of the next TICK's count


@dataclass(frozen=True)
class Rule:
    needles: tuple[str, ...]
    pattern: re.Pattern[str]
    handler: Callable[..., Any]
    on: str = "text"
    slots: FindSlots | None = None
    role: Role | None = None
    fallback: bool = False


def rule(
    needles: str | tuple[str, ...],
    pattern: str = "",
    *,
    on: str = "text",
    cells: Table | FindSlots | None = None,
    role: Role | None = None,
    fallback: bool = False,
) -> Callable[[Handler], Handler]:
    """Call a method for each match of `pattern` in a line that holds one of `needles`, in any case.

    The method gets `(log, line, match)`, or with `cells` `(log, line, values)`: the numbers in the pattern's
    named groups and in its group `cells`, with `timestamp`. A fallback runs only where no other rule matched.
    """
    texts = (needles,) if isinstance(needles, str) else needles
    compiled = re.compile(pattern or "|".join(map(re.escape, texts)))
    slots = _table_slots(cells) if isinstance(cells, Table) else cells

    def mark(handler: Handler) -> Handler:
        rules = vars(handler).setdefault("rules", [])
        rules.append(Rule(texts, compiled, handler, on, slots, role, fallback))
        return handler

    return mark


def group_slots(match: re.Match[str]) -> list[Slot]:
    """The named groups of a pattern, each of which holds a number."""
    return [
        Slot(EPOCH if name == "epoch" else Field(name, steady=name == "_total"), *match.span(name))
        for name, text in match.groupdict().items()
        if text and name != "cells"
    ]


def _table_slots(table: Table) -> FindSlots:
    def find(line: Line, match: re.Match[str]) -> list[Slot]:
        span = match.span("cells") if "cells" in match.re.groupindex else match.span()
        return group_slots(match) + table.slots(line.text, *span)

    return find


class Format:
    """A set of rules and the state that they share.

    Subclass it as a dataclass whose fields have defaults and hold only what JSON can: they are saved between
    reads, and reset when the job starts anew.
    """

    name: ClassVar[str] = ""
    about: ClassVar[str] = ""
    level: ClassVar[Level] = Level.PLUGIN
    # Every rank may print each step, so a step that comes again is a copy, not a restart.
    every_rank: ClassVar[bool] = False
    # While true, `overhear` gets every line, whether or not a rule matches it.
    listening: bool = False

    @classmethod
    def rules(cls) -> list[Rule]:
        members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
        return [found for member in members.values() if callable(member) for found in getattr(member, "rules", ())]

    def overhear(self, log: "Recorder", line: Line) -> bool:
        """Read a line of a block that a rule opened. True keeps it from all rules."""
        raise NotImplementedError(f"{type(self).__name__} sets `listening` but has no `overhear`")

    def close(self, log: "Recorder") -> None:
        """The attempt or the log ends: report whatever still waits. Most formats hold nothing back."""

    def steady(self) -> bool:
        """Whether the next lines will do just what their rule's role says."""
        return True
