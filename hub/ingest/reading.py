"""Reads one source: its new lines go through its parser, and what they give waits in memory for a commit."""

import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import pyarrow as pa

from hub.sources.chunks import BLOCK, Chunk, Tail
from hub.sources.streams import Stream
from hub.store.derive import with_column
from hub.store.manifest import Cursor, Source
from parsers.columnar.block import Block
from parsers.console import STATE_VERSION, TOO_LONG, Parser
from parsers.engine.rulebook import Rulebook
from parsers.model.records import Attempt, Batch
from parsers.model.schema import ARRIVAL, Array, events_table
from parsers.text.lines import Line
from parsers.text.stamps import to_micros

HOLE = "held a hole of NUL bytes, which was skipped"
HOLE_PATIENCE_S = 5.0
_READ_AHEAD = 8


@dataclass
class Reading:
    source: Source
    rulebook: Rulebook
    parser: Parser | None = None
    rows: list[pa.Table] = field(default_factory=list)
    events: list[pa.Table] = field(default_factory=list)
    closed: list[Attempt] = field(default_factory=list)
    live_from: int | None = None  # bytes from here on get their time of arrival
    rest: bytes = b""
    arrival: int | None = None
    hole_seen: float | None = None
    arrivals: tuple[Array, Array] | None = None  # offsets and times from an earlier reading

    @property
    def can_resume(self) -> bool:
        state = self.source.state
        return self.parser is not None or state is None or state["version"] == STATE_VERSION

    def restart(self, hints: dict[str, object], arrivals: tuple[Array, Array]) -> None:
        """Go back to byte 0."""
        source, first = self.source, self.source.first_state
        resumable = first is not None and first["version"] == STATE_VERSION
        self.parser = Parser.restore(self.rulebook, first) if first and resumable else Parser(self.rulebook)
        self.parser.log.hints = hints
        source.cursor, source.readings = Cursor(), source.readings + 1
        self.rows, self.events, self.closed, self.rest, self.live_from = [], [], [], b"", None
        self.arrivals = arrivals if len(arrivals[0]) else None

    def current_parser(self) -> Parser:
        if self.parser is None:
            state = self.source.state or self.source.first_state
            self.parser = Parser.restore(self.rulebook, state) if state else Parser(self.rulebook)
            self.closed = self.source.attempts[: self.source.closed]
        return self.parser

    def read(self, stream: Stream, *, live: bool) -> Iterator[int]:
        """Yields the size of each chunk once it is parsed; the caller may stop at any of them. May raise ReadAgain."""
        source, parser, now = self.source, self.current_parser(), time.time()
        since = (self.hole_seen or now) if live and now - stream.status.st_mtime < 60 else stream.status.st_mtime
        pauses = [self.live_from or 0, *map(int, source.launches)]
        tail = Tail(stream, source.cursor, wait_at_nul=now - since < HOLE_PATIENCE_S, pauses=pauses)
        self.rest = b""
        backlog = not stream.plain or stream.status.st_size - source.cursor.offset > 2 * BLOCK
        if backlog and not live:
            tail.wait_at_nul = False
        for chunk, block in _prepared(tail, parser, backlog):
            self._stamp_arrival(source.cursor.offset)
            if source.cursor.offset and (offset := str(source.cursor.offset)) in source.launches:
                self._keep(parser.relaunch(source.launches[offset]))
            if chunk.hole is not None:
                parser.log.problem(HOLE, Line("", parser.newlines + chunk.hole + 1))
            if block is None:
                parser.skip(chunk.skipped, TOO_LONG if chunk.hole is None else HOLE)
            else:
                self._keep(parser.feed(block, self.arrival))
            size, source.cursor = chunk.cursor.offset - source.cursor.offset, chunk.cursor
            yield size
        self.hole_seen = (self.hole_seen or now) if tail.waiting else None
        # A bar's frame has no line end until the next is drawn, but its closing bracket shows that it is whole.
        if not live or (tail.rest.rstrip(b" ").endswith(b"]") and b"%" in tail.rest and not tail.waiting):
            self.rest = tail.rest
            self._stamp_arrival(source.cursor.offset)

    def _stamp_arrival(self, offset: int) -> None:
        is_live = self.live_from is not None and offset >= self.live_from
        self.arrival = to_micros(datetime.now()) if is_live else None

    def _keep(self, batch: Batch) -> None:
        if batch.rows or batch.columnar is not None:
            self.rows.append(self._with_arrivals(batch.table()))
        if batch.events:
            self.events.append(events_table(batch.events))
        self.closed += batch.attempts

    def settle(self) -> None:
        """Bring the source up to date with the parser. May raise ReadAgain."""
        source, parser = self.source, self.current_parser()
        ending = parser.ending(self.rest, self.arrival)
        source.state, source.closed = parser.save(), len(self.closed)
        source.attempts = self.closed + ending.batch.attempts
        source.attempts[-1].exit_code = source.exit_code
        source.open_rows, source.open_events = ending.batch.rows, ending.batch.events
        source.metrics, source.problems = ending.metrics, ending.problems
        if self.arrivals:
            offsets, times = self.arrivals
            # The parser's own open row needs the time too, for when it closes.
            for row in [*source.open_rows, parser.log.progress.row or {}, source.state["progress"]["row"] or {}]:
                if row and "timestamp" not in row and len(match := times[offsets == row["offset"]]):
                    row["timestamp"], row["flags"] = int(match[0]), int(row["flags"]) | ARRIVAL

    def _with_arrivals(self, table: pa.Table) -> pa.Table:
        if self.arrivals is None:
            return table
        (offsets, times), mine = self.arrivals, table["offset"].to_numpy()
        at = offsets.searchsorted(mine).clip(max=len(offsets) - 1)
        printed = table["timestamp"].to_numpy()
        known = (offsets[at] == mine) & np.isnat(printed)
        table = with_column(table, "timestamp", pa.array(np.where(known, times[at].astype(printed.dtype), printed)))
        return with_column(table, "flags", pa.array(table["flags"].to_numpy() | known.astype(np.int32) * ARRIVAL))

    def times_of_arrival(self, stored: list[pa.Table]) -> tuple[Array, Array]:
        """Offsets and times, by offset, of the rows whose time only an earlier, live reading could know."""
        pairs = [
            np.array(
                [(r["offset"], r["timestamp"]) for r in self.source.open_rows if int(r["flags"]) & ARRIVAL], np.int64
            ).reshape(-1, 2)
        ]
        for table in stored + self.rows:
            arrived = table["flags"].to_numpy() & ARRIVAL > 0
            times = table["timestamp"].to_numpy().astype(np.int64)
            pairs.append(np.column_stack([table["offset"].to_numpy()[arrived], times[arrived]]))
        every = np.concatenate(pairs + ([np.column_stack(self.arrivals)] if self.arrivals else []))
        every = every[every[:, 0].argsort()]
        return every[:, 0], every[:, 1]


def _prepared(tail: Tail, parser: Parser, backlog: bool) -> Iterator[tuple[Chunk, Block | None]]:
    """Chunks with their blocks. Through a backlog, other threads prepare those ahead."""

    def prepare(chunk: Chunk) -> tuple[Chunk, Block | None]:
        return chunk, parser.prepare(chunk.data) if chunk.data else None

    if not backlog:
        yield from map(prepare, tail)
        return
    with ThreadPoolExecutor(2) as pool:
        ahead: deque[Future[tuple[Chunk, Block | None]]] = deque()
        for chunk in tail:
            ahead.append(pool.submit(prepare, chunk))
            if len(ahead) > _READ_AHEAD:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
