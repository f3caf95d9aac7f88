"""The manifest: everything that one commit says about a run. This is store format 1; new fields need defaults."""

import json
import sys
from dataclasses import dataclass, field
from typing import Any, Literal

from parsers.model.records import Attempt, Config, Event, Problem
from parsers.model.schema import Values

FORMAT = 1


@dataclass(frozen=True)
class Cursor:
    """How far a file has been read, and enough to know that it is still the same file."""

    offset: int = 0
    head: str = ""  # a hash of the first bytes that were read, up to a window
    tail: str = ""  # a hash of the last window that was read
    earlier: tuple[tuple[int, str], ...] = ()  # offset and `tail` of the last few reads
    skipping: bool = False  # inside a line that is too long


@dataclass
class Source:
    """One generation of a file."""

    id: int
    path: str
    stream: str  # sources of one stream follow one another; streams run side by side or are separate jobs
    born: float
    launch: int | None = None  # the attempt that torchrun's log folder files it under
    present: bool = True  # False once another generation has taken its path
    cursor: Cursor = field(default_factory=Cursor)
    state: dict[str, Any] | None = None  # the parser's, at the cursor
    first_state: dict[str, Any] | None = None  # the parser's at byte 0, where it took over from a rotated file
    readings: int = 1
    # What the log gives if it ends here. Later text replaces the open rows and events, and all but `closed` attempts.
    attempts: list[Attempt] = field(default_factory=list)
    closed: int = 0
    open_rows: list[Values] = field(default_factory=list)
    open_events: list[Event] = field(default_factory=list)
    metrics: list[str] = field(default_factory=list)
    problems: dict[str, Problem] = field(default_factory=dict)
    truncated: bool = False
    inode: int = 0
    size: int = 0
    modified: float = 0
    stepped: float | None = None  # Unix time of the last progress
    seen_advancing: bool = False
    exit_code: int | None = None  # of the last command that `trainhub run` started
    # The offsets at which `run` or `watch -` began to append, each with the exit code of the command before.
    launches: dict[str, int | None] = field(default_factory=dict)


@dataclass
class Part:
    """An immutable Parquet file with rows or events of one source."""

    name: str
    kind: Literal["rows", "events"]
    source: int
    count: int
    spans: list[list[int]] = field(default_factory=list)  # [the source's attempt, lowest step, highest step]
    stamp: str = ""  # what the run looked like when the file's resolved columns were worked out


@dataclass
class Manifest:
    name: str
    version: int = 0
    sources: list[Source] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)

    def parts_of(self, source: int, kind: str) -> list[Part]:
        """In the order in which their lines were read."""
        return [part for part in self.parts if (part.source, part.kind) == (source, kind)]


class NewerFormat(Exception):
    """A later release wrote this."""


def dump(manifest: Manifest) -> bytes:
    sources, before = [], Config()
    for source in manifest.sources:
        attempts = []
        for attempt in source.attempts:
            # A restarted job prints its thousand settings again, so only the changes are kept.
            changed = {k: v for k, v in attempt.config.items() if k not in before or before[k] != v}
            attempts.append(attempt.save() | {"config": changed, "unset": list(before.keys() - attempt.config.keys())})
            before = attempt.config
        problems = {what: vars(problem) for what, problem in source.problems.items()}
        sources.append(vars(source) | {"cursor": vars(source.cursor), "attempts": attempts, "problems": problems})
    parts = [vars(part) for part in manifest.parts]
    return json.dumps({"format": FORMAT} | vars(manifest) | {"sources": sources, "parts": parts}).encode()


def load(data: bytes) -> Manifest:
    """Raises ValueError if it is damaged."""
    try:
        saved = json.loads(data)
        if saved.pop("format") > FORMAT:
            raise NewerFormat
        sources, config = [], Config()
        for source in saved["sources"]:
            attempts = []
            for attempt in source["attempts"]:
                unset = set(attempt.pop("unset"))
                # Thousands of runs name the same settings.
                changed = zip(map(sys.intern, attempt["config"]), attempt["config"].values(), strict=True)
                config = {k: v for k, v in config.items() if k not in unset} | dict(changed)
                attempts.append(Attempt.load(attempt | {"config": config}))
            cursor = Cursor(**source["cursor"] | {"earlier": tuple(map(tuple, source["cursor"]["earlier"]))})
            problems = {what: Problem(**problem) for what, problem in source["problems"].items()}
            sources.append(Source(**source | {"cursor": cursor, "attempts": attempts, "problems": problems}))
        return Manifest(**saved | {"sources": sources, "parts": [Part(**part) for part in saved["parts"]]})
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(repr(error)) from None
