"""What a parser reports besides rows. `Attempt`, `Clue` and `Problem` are stored, so new fields need defaults."""

from dataclasses import dataclass, field
from typing import Any, Self

import pyarrow as pa

from parsers.model.schema import Values, rows_table

Config = dict[str, Any]
Event = dict[str, Any]


@dataclass
class Clue:
    """A line that may explain a failure."""

    kind: str
    role: str
    message: str
    remedy: str
    line: int
    offset: int
    step: int | None = None
    time: int | None = None
    rank: int | None = None
    host: str | None = None
    blames: bool = True
    # Every rank that reported the same, and the number of steps that came afterwards.
    ranks: list[int] = field(default_factory=list)
    survived: int = 0


@dataclass
class Attempt:
    """One start of the job, as far as one file tells. Times are microseconds on the log's own clock."""

    line: int = 1
    offset: int = 0
    format: str | None = None
    certainty: int = -1
    level: int = 0
    markers: list[str] = field(default_factory=list)
    leads: bool = False  # rank 0 announced the start here, so no other file of this launch does
    start_time: int | None = None
    end_time: int | None = None
    first_step: int | None = None
    last_step: int | None = None
    first_loss: float | None = None
    last_step_time: int | None = None
    last_row: int | None = None  # evaluations count too
    position: int | None = None  # progress bars count too
    loaded: int | None = None
    loaded_from: str | None = None
    checkpoint: int | None = None
    saved_to: str | None = None
    finished: bool = False
    exit_code: int | None = None  # known where `trainhub run` started the job
    clues: list[Clue] = field(default_factory=list)
    silent_nan: Clue | None = None
    culprit: dict[str, Any] = field(default_factory=dict)
    config: Config = field(default_factory=dict)
    estimated: dict[str, str] = field(default_factory=dict)
    advice: dict[str, str] = field(default_factory=dict)
    ranks: dict[str, Values] = field(default_factory=dict)
    inspection: dict[str, dict[str, Any]] = field(default_factory=dict)
    micro_steps: bool = False  # a row is a micro-batch, not an optimizer step
    fill: str | None = None  # the extra metric that holds the filled share of the sequence slots
    document: bool = False  # the file is written anew each time, not appended to

    @classmethod
    def load(cls, saved: dict[str, Any]) -> Self:
        nan = saved.get("silent_nan")
        saved = saved | {"clues": [Clue(**clue) for clue in saved["clues"]], "silent_nan": nan and Clue(**nan)}
        return cls(**saved)

    def save(self) -> dict[str, Any]:
        nan = self.silent_nan
        return vars(self) | {"clues": [vars(c) for c in self.clues], "silent_nan": nan and vars(nan)}

    @property
    def has_failed(self) -> bool:
        """Whether there is a clue that no step has followed."""
        return any(not clue.survived for clue in self.clues)

    @property
    def is_training(self) -> bool:
        """Whether anything shows that a training job wrote this."""
        return bool(self.format or self.markers or self.clues or self.finished or self.position or self.exit_code)


@dataclass
class Problem:
    """Lines that were passed over for one reason."""

    count: int = 0
    lines: list[int] = field(default_factory=list)


@dataclass
class Batch:
    """The final rows, events and attempts that some text gave."""

    rows: list[Values] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    columnar: pa.Table | None = None

    def table(self) -> pa.Table:
        """All rows, in the order of their lines."""
        table = rows_table(self.rows)
        if self.columnar is None:
            return table
        # Few rows are read singly, so slicing them in is cheaper than a sort, which copies every column.
        places = self.columnar["offset"].to_numpy().searchsorted(table["offset"].to_numpy())
        if len(places) > 64:
            return pa.concat_tables([table, self.columnar]).sort_by("offset")
        pieces, done, taken = [], 0, 0
        for index, place in enumerate(places.tolist()):
            if place > done:
                pieces += [table[taken:index], self.columnar[done:place]]
                done, taken = place, index
        return pa.concat_tables([*pieces, table[taken:], self.columnar[done:]])


class ReadAgain(Exception):
    """The rows so far were numbered wrongly. A new parser, given these hints, numbers them rightly."""

    def __init__(self, hints: dict[str, Any]) -> None:
        super().__init__("the log must be read again")
        self.hints = hints
