"""What the hub asks of a reader, whatever kind of file it reads."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from parsers.model.records import Batch

# Raise this when saved state no longer fits the code, or stored rows must be corrected. Logs that are still on disk
# are then read from the start.
STATE_VERSION = 5


@dataclass(frozen=True)
class FormatUse:
    """A format that has seen every line of a source so far."""

    name: str
    kind: Literal["built in", "file", "plug-in", "unknown"] = "built in"
    origin: str = ""  # the TOML file's path, or the package's name
    digest: str = ""  # changes when the format does
    claimed: bool = False  # it made something of a line

    @property
    def key(self) -> tuple[str, bool]:
        """A user's format is not the built-in one that it replaces."""
        return self.name, self.kind == "built in"


@dataclass(frozen=True)
class ReaderState:
    """All that a reader needs to go on where it stopped."""

    kind: str
    data: dict[str, Any]  # JSON that only a reader of this kind and version understands
    formats: tuple[FormatUse, ...] = ()
    declined: frozenset[str] = field(default_factory=frozenset)  # formats that `--format` ruled out
    version: int = STATE_VERSION


class Reader(Protocol):
    """Any split of a source into whole records, with the state saved and restored between them, reads alike."""

    def whole(self, data: bytes, end: int) -> int:
        """How many of the first `end` bytes make whole records. Only a console is asked before all else is fed."""

    def prepare(self, data: bytes) -> Any:
        """Whatever work on `data` needs no state, and so can run ahead on another thread."""

    def feed(self, data: bytes, arrival: int | None = None, prepared: Any = None) -> Batch:
        """Read whole records. `arrival` is the time for rows that state none. May raise `ReadAgain`."""

    def pass_over(self, why: str, *, length: int = 0, lines_ahead: int = 0) -> None:
        """Count a problem in the bytes to come, and skip `length` of them, which hold no line end."""

    def ending(self, rest: bytes = b"", arrival: int | None = None) -> Batch:
        """What else the source gives if it ends with `rest`. The reader stays as it is. May raise `ReadAgain`."""

    def save(self) -> ReaderState: ...


class ReadAgain(Exception):
    """The rows so far were numbered wrongly. A new reader, given these hints, numbers them rightly."""

    def __init__(self, hints: dict[str, Any]) -> None:
        super().__init__("the log must be read again")
        self.hints = hints
