"""Reads one source: its new bytes go through its reader, and what they give waits in memory for a commit."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from typing import Any

import pyarrow as pa

from hub.errors import FormatLacking
from hub.ingest.arrivals import Arrivals
from hub.ingest.format_choice import FormatChoice, rulebook
from hub.sources.chunks import BLOCK, Chunk, Tail
from hub.sources.families import PACKED
from hub.sources.streams import Stream
from hub.store.launches import Launch
from hub.store.manifest import SETTINGS, Cursor, Source
from parsers import console, readers
from parsers.console import TOO_LONG, ConsoleReader
from parsers.documents.kind import Origin
from parsers.model.config import storable
from parsers.model.reader import STATE_VERSION, FormatUse, Reader, ReaderState
from parsers.model.records import AttemptRecord, Batch, Config, events_table
from parsers.model.times import to_micros

HOLE = "held a hole of NUL bytes, which was skipped"
HOLE_PATIENCE_S = 5.0
_READ_AHEAD = 8
# Where others wait for their turn, chunks are sized to take about this long.
_CHUNK_S, _FIRST_CHUNK, _LEAST_CHUNK = 0.15, 1 << 17, 1 << 12
_FAST_CHUNK = 2 << 20
_FLAGS = "launch_flags"  # kept in the reader's state, since an earlier release refuses a new key of the source


class Reading:
    def __init__(self, source: Source, choice: FormatChoice, *, again: bool = False) -> None:
        """With `again`, the source is read with the formats chosen now, whichever it had before."""
        self.source, self._again = source, again
        self._files = {os.path.abspath(name) for name, _ in choice.documents}
        saved = source.state or source.first_state
        self.rulebook = rulebook(choice, saved.declined if saved and not again else frozenset())
        self.kind = saved.kind if saved else console.KIND
        self.rows: list[pa.Table] = []
        self.events: list[pa.Table] = []
        self.evaluation_moved = False  # in the latest read
        self.live_from: int | None = None  # bytes from here on get their time of arrival
        self.arrival: int | None = None
        self.hole_seen: float | None = None  # monotonic
        self.device: int | None = None  # that the file is on, until its growth has shown how that one's clock stands
        self._chunk_size = _FIRST_CHUNK
        self._reader: Reader | None = None
        self.closed: list[AttemptRecord] = source.attempts[: source.closed]
        self._rest = b""
        self._arrivals = Arrivals().adding(source.open_rows, [])
        self._formats_checked = False
        # The flags of each command that `run` started, by its offset. The log does not hold them.
        flags = source.state.data.get(_FLAGS, {}) if source.state else {}
        self._flags = {offset: storable(given) for offset, given in flags.items()}  # an earlier release masked less

    @property
    def reader(self) -> Reader:
        if self._reader is None:
            self._reader = self._open(self.source.state or self._first_state())
        return self._reader

    def _open(self, saved: ReaderState | None, hints: dict[str, Any] | None = None) -> Reader:
        origin = Origin(PACKED.sub("", self.source.path), self.source.series)
        return readers.open_reader(self.kind, self.rulebook, saved, origin, hints)

    def note_launch(self, launch: Launch, flags: Config | None) -> None:
        """Our own `run` or `watch -` appended this. Give launches in order."""
        source, began = self.source, launch.began
        if began is not None:
            source.launches = {str(began): source.exit_code} | source.launches
            self._flags |= {str(began): flags} if flags else {}
        if launch.exit_code is None:
            return
        if later := launch.later(map(int, source.launches)):
            source.launches = source.launches | {str(min(later)): launch.exit_code}
        else:
            source.exit_code = launch.exit_code

    def has_flags(self, began: int) -> bool:
        return str(began) in self._flags

    def lacking(self) -> list[FormatUse]:
        numbering = (record.steps.format for record in self.source.attempts if record.steps.last is not None)
        return readers.lacking(self.rulebook, self.source.state, numbering) if self.source.state else []

    def refusal(self, path: str) -> FormatLacking | None:
        """Why this command must not read on, in `path` or the file that follows it: rows would be missed."""
        if self._again or self.source.state is None:
            return None
        if readers.is_from_later_release(self.source.state):
            return FormatLacking(f"{path} was last read by a newer trainhub, so what is new is left unread; upgrade.")
        if lacking := self.lacking():
            supply = " and ".join(dict.fromkeys(map(self._how_to_supply, lacking)))
            return FormatLacking(
                f"{path} was read with {' and '.join(use.name for use in lacking)}, which this command lacks, so "
                f"what is new is left unread; {supply}, or read it anew without: `trainhub ingest --again`."
            )
        return None

    def _how_to_supply(self, use: FormatUse) -> str:
        if use.name in self.rulebook.declined:
            return "leave out --format"
        if use.origin in self._files:
            return f"mend or restore it in {use.origin}"
        return {
            "file": f"give --formats {use.origin}",
            "plug-in": f"install {use.origin}",
            "built in": "upgrade trainhub",
            "unknown": "give its --formats file or install its plug-in",
        }[use.kind]

    def is_stale(self, stream: Stream, keep_alive: Callable[[], None]) -> bool:
        """Whether this command would read the stored bytes differently."""
        saved, was, checked = self.source.state, self.kind, self._formats_checked
        # What `trainhub run` saved is a console, whatever the job printed first.
        self.kind, self._formats_checked = console.KIND if self.source.launches else stream.kind, True
        if saved is None or checked:
            return saved is not None and self.kind != was
        if (
            self._again
            or self.kind != was
            or saved.version != STATE_VERSION
            or readers.has_changed(self.rulebook, saved)
        ):
            return True
        if newcomers := readers.newcomers(self.rulebook, saved):
            trial = readers.Trial(self.rulebook, newcomers)
            for chunk in Tail(stream, Cursor(), trial.whole, wait_at_nul=False, pauses=[self.source.cursor.offset]):
                if chunk.cursor.offset > self.source.cursor.offset:
                    break
                if chunk.data and trial.hears(chunk.data):
                    return True
                keep_alive()
        return False

    def successor(self) -> ReaderState | None:
        """Where the file after this one begins. None if that cannot be told."""
        saved = self.source.state
        usable = saved is None or (saved.version == STATE_VERSION and saved.kind == console.KIND and not self.lacking())
        return self.reader.successor() if usable and isinstance(self.reader, ConsoleReader) else None

    def _first_state(self) -> ReaderState | None:
        first = self.source.first_state
        if first is None or self.kind != console.KIND:
            return None
        if first.version == 1:
            return console.upgrade_successor(self.rulebook, first)
        return first if first.version <= STATE_VERSION else None

    def restart(self, hints: dict[str, Any], stored: list[pa.Table]) -> None:
        """Go back to byte 0. `stored` holds the rows that are given up, for their times of arrival."""
        source, first = self.source, self._first_state()
        self._arrivals = self._arrivals.adding(source.open_rows, stored + self.rows)
        self._reader = self._open(first and replace(first, formats=()), hints)
        source.cursor, source.readings = Cursor(), source.readings + 1
        self.rows, self.events, self.closed, self._rest, self.live_from = [], [], [], b"", None
        self.settle()

    def read(self, stream: Stream, *, live: bool, paced: bool = False) -> Iterator[int]:
        """Yields the size of each chunk once it is parsed; the caller may stop at any of them. May raise ReadAgain.

        With `paced`, that is several times a second, however slow the log is to parse.
        """
        source, reader, now = self.source, self.reader, time.monotonic()
        age = time.time() - stream.status.st_mtime - source.lag
        waited = now - (self.hole_seen or now) if live and age < 60 else age
        backlog = not stream.plain or stream.status.st_size - source.cursor.offset > 2 * BLOCK
        waits = waited < HOLE_PATIENCE_S and (live or not backlog)
        pauses = [self.live_from or 0, *map(int, source.launches)]
        tail = Tail(
            stream, source.cursor, reader.whole, wait_at_nul=waits, binary=readers.is_binary(self.kind), pauses=pauses
        )
        self._rest, self.evaluation_moved = b"", False
        if not source.cursor.offset:
            self._give_flags(0)
        paced, began = paced and self.kind != SETTINGS, time.monotonic()
        tail.most = self._chunk_size if paced else tail.most
        for chunk, prepared in _prepared(tail, reader, backlog and self.kind == console.KIND):
            offset = source.cursor.offset
            self._stamp_arrival(offset)
            if offset and str(offset) in source.launches and isinstance(reader, ConsoleReader):
                self._keep(reader.relaunch(source.launches[str(offset)]))
                self._give_flags(offset)
            if chunk.hole is not None:
                reader.pass_over(HOLE, lines_ahead=chunk.hole)
            if chunk.data:
                self._keep(reader.feed(chunk.data, self.arrival, prepared))
            else:
                reader.pass_over(TOO_LONG if chunk.hole is None else HOLE, length=chunk.skipped)
            source.cursor = chunk.cursor
            if paced:
                tail.most = self._chunk_size = _next_size(tail.most, len(chunk.data), time.monotonic() - began)
            yield chunk.cursor.offset - offset
            began = time.monotonic()
        self.hole_seen = (self.hole_seen or now) if tail.waiting else None
        # A bar's frame has no line end until the next is drawn, but its closing bracket shows that it is whole.
        if not live or (tail.rest.rstrip(b" ").endswith(b"]") and b"%" in tail.rest and not tail.waiting):
            self._rest = tail.rest
            self._stamp_arrival(source.cursor.offset)

    def _give_flags(self, offset: int) -> None:
        """They come before the job's first line, so all that its trainer states replaces them."""
        if isinstance(self.reader, ConsoleReader):
            self.reader.dispatcher.log.configure(self._flags.get(str(offset), {}))

    def _stamp_arrival(self, offset: int) -> None:
        is_live = self.live_from is not None and offset >= self.live_from
        self.arrival = to_micros(datetime.now()) if is_live else None

    def _keep(self, batch: Batch) -> None:
        if batch.rows or batch.columnar is not None:
            self.rows.append(self._arrivals.fill_table(batch.table()))
        if batch.events:
            self.events.append(events_table(batch.events))
        self.closed += batch.attempts
        self.evaluation_moved |= batch.evaluation_moved

    def settle(self) -> None:
        """Bring the source up to date with the reader. May raise ReadAgain."""
        source, ending = self.source, self.reader.ending(self._rest, self.arrival)
        *earlier, last = self.closed + ending.attempts
        state, source.closed = self.reader.save(), len(self.closed)
        source.state = replace(state, data=state.data | {_FLAGS: dict(self._flags)}) if self._flags else state
        # Only our own `run` knows the exit code of a console's job; another kind of file may state it.
        exit_code = source.exit_code if self.kind == console.KIND else last.end.exit_code
        source.attempts = [*earlier, replace(last, end=replace(last.end, exit_code=exit_code))]
        self._arrivals.fill_rows(ending.rows)
        source.open_rows, source.open_events = ending.rows, ending.events
        self.evaluation_moved |= ending.evaluation_moved
        source.metrics, source.problems = ending.metrics, ending.problems
        source.kind, source.tags, source.other_series = self.kind, ending.tags, ending.series


def _next_size(most: int, size: int, seconds: float) -> int:
    if size < most // 2 and seconds < _CHUNK_S:
        return most  # a few lines say little
    return int(max(min(size * _CHUNK_S / max(seconds, 1e-6), 4 * most, BLOCK), _LEAST_CHUNK))


def _prepared(tail: Tail, reader: Reader, backlog: bool) -> Iterator[tuple[Chunk, Any]]:
    """Chunks with what the reader prepares of them. Through a backlog, other threads prepare those ahead."""

    def prepare(chunk: Chunk) -> tuple[Chunk, Any]:
        return chunk, reader.prepare(chunk.data) if chunk.data else None

    if not backlog:
        yield from map(prepare, tail)
        return
    pool, ahead = ThreadPoolExecutor(2), deque[Future[tuple[Chunk, Any]]]()
    try:
        for chunk in tail:
            ahead.append(pool.submit(prepare, chunk))
            # Work that is done ahead is lost when the turn ends, which is soon for a slow log.
            while len(ahead) > (_READ_AHEAD if tail.most > _FAST_CHUNK else 0):
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
