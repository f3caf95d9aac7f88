"""The one loop behind `ingest`, `watch`, `run` and `serve`: read what is new in a run's files, and commit it.

Every complete line that was read is stored exactly once, since rows, cursors and reader state share one commit.
Bytes that are overwritten before they are read are lost. Nothing here sleeps.
"""

import contextlib
import copy
import time
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from hub.errors import FormatLacking, HubError, NotALog, RunDamaged, StoreUnwritable, unreadable
from hub.ingest import arrivals, changes
from hub.ingest.format_choice import FormatChoice
from hub.ingest.reading import Reading
from hub.sources import generations
from hub.sources.chunks import BLOCK, continues
from hub.sources.discover import Job, is_surely_log
from hub.sources.families import classify
from hub.sources.streams import Stream, open_log
from hub.store.files import fresh_status
from hub.store.folder import Store
from hub.store.manifest import Manifest, Part, Source
from hub.store.reader import Run
from hub.store.resolve import spans_of
from hub.store.writer import PART_ROWS, Writer
from parsers.model.reader import ReadAgain
from parsers.model.records import Config

_PROBE = 4 << 20  # bytes of a file that is not named like a log, before it is given up
_SETTLED_S = 2.0  # a file changed more recently may change again under the same time stamp
_FRESH_BYTES = 16 << 10
_CURRENT_S = 60.0


class Attachment(NamedTuple):
    """The log to which our own `run` or `watch -` appends."""

    path: str
    began: int  # the offset of the job's first byte
    live_from: int  # later, if the hub had to be restarted
    flags: Config | None = None  # of the job's command, if we started it


class Follower:
    """With no store, everything stays in memory."""

    def __init__(
        self, job: Job, choice: FormatChoice, store: Store | None, *, live: bool = False, again: bool = False
    ) -> None:
        self.job, self.choice, self.store, self.live, self.again = job, choice, store, live, again
        self.writer: Writer | None = None
        self.readings: dict[int, Reading] = {}
        self.dropped: set[str] = set()
        self.trouble: dict[str, HubError] = {}  # by path: why a file cannot be read just now
        self.notes: list[str] = []
        self.dirty = False  # there is something to commit
        self.news = False  # and it is more than a moved cursor
        self.behind = False  # the last poll stopped before the end
        self.on_read: Callable[[int], None] = lambda size: None
        self.attached: Attachment | None = None
        self.watching_since: float | None = None
        self._seen: dict[str, tuple[int, int, int]] = {}
        self._extra_paths: set[str] = set()
        self._polled = 0.0
        self._yields: dict[int, changes.Yield] = {}  # of the sources that are being read again
        name = job.names[0] if job.named else store and store.run_of(job.key)
        if store and name and name in store:
            self._open(store, name)

    @property
    def sources(self) -> list[Source]:
        return [reading.source for reading in self.readings.values()]

    @property
    def is_training(self) -> bool:
        """A file that was merely found in a folder, and is not named like a log, must show more than an error."""
        for source in self.sources:
            trusted = self.job.explicit or is_surely_log(source.path)
            for record in source.attempts:
                begun = record.steps.format and not source.path.endswith(".json")
                if record.is_training if trusted else begun or record.steps.last is not None:
                    return True
        return False

    def _open(self, store: Store, name: str) -> None:
        try:
            self.writer = writer = Writer(store, name, rebuild=self.again)
        except OSError as error:
            raise StoreUnwritable.because(store.path, error) from None
        sources = map(copy.copy, writer.manifest.sources)
        self.readings = {source.id: Reading(source, self.choice, again=self.again) for source in sources}
        for reading in self.readings.values() if self.again else ():
            if generations.is_on_disk(reading.source):
                if lacking := ", ".join(use.name for use in reading.lacking()):
                    self.notes.append(
                        f"{reading.source.path} was read again without {lacking}, which had read it before."
                    )
                self._restart(reading, {})
            else:
                self._stored_rows(reading.source, keep=True)
            self.dirty = True

    def poll(self, budget: int | None = None) -> None:
        """Read what is new, up to about `budget` bytes. A part's worth of rows is committed on the way."""
        self.behind = False
        known = {source.path for source in self.sources if source.present}
        for path in sorted({*self.job.paths, *known, *self._extra_paths}, key=lambda path: classify(path).order):
            if not self.behind:  # a later file must not overtake an earlier one
                self._poll_path(path, budget)
        self._polled = time.time()

    def _poll_path(self, path: str, budget: int | None) -> None:
        try:
            status = fresh_status(path)
            signature = (status.st_ino, status.st_size, status.st_mtime_ns)
            if self._seen.get(path) == signature:
                return
            self.trouble.pop(path, None)
            settled = abs(time.time() - status.st_mtime) > _SETTLED_S
            with contextlib.ExitStack() as stack:
                try:
                    stream = stack.enter_context(open_log(path))
                    reading = self._identify(path, stream, budget)
                    settled &= self._drain(reading, stream, budget) if reading else not classify(path).rotated
                except (NotALog, FormatLacking) as error:
                    self.trouble[path] = error
            if settled:
                self._seen[path] = signature
        except OSError as error:
            self._seen.pop(path, None)
            if path not in self.trouble and (source := generations.at_path(self.sources, path)):
                self._look_for(source, budget)
            self.trouble[path] = unreadable(path, error)

    def _identify(self, path: str, stream: Stream, budget: int | None) -> Reading | None:
        source = generations.at_path(self.sources, path)
        if source and continues(stream, source.cursor):
            return self.readings[source.id]
        if source:
            self._look_for(source, budget)
        if self.behind:
            return None
        if not stream.read(0, 1):
            what = "a damaged archive" if stream.truncated else "empty"
            raise NotALog(f"{path} is {what}; if the job is about to write it, use `trainhub watch`.")
        moved = generations.moved_here(self.sources, path, stream)
        if not moved and generations.repeats_a_source(self.sources, path, stream):
            return None
        before = None if moved else self._before(generations.new_source(self.sources, path, stream))
        if before and (refusal := before.refusal(path)):
            raise refusal
        if replaced := generations.at_path(self.sources, path):
            replaced.present = False
        self.dirty = True
        if moved:
            moved.path, moved.present = path, True
            return self.readings[moved.id]
        return self._add_source(path, stream, replaced)

    def _look_for(self, source: Source, budget: int | None) -> None:
        """Drain a rotated file before its successor is read."""
        former = source.path  # it changes once the source is found
        for path in sorted(generations.hiding_places(source), key=lambda path: classify(path).order):
            if classify(path).order < classify(former).order or not classify(path).rotated or path.startswith(former):
                self._extra_paths.add(path)
                self._poll_path(path, budget)

    def _before(self, source: Source) -> Reading | None:
        """The reading of the file that came before this one in its stream."""
        same_stream = (other for other in self.sources if other.stream == source.stream and other is not source)
        earlier = [other for other in same_stream if other.born <= source.born]
        return self.readings[max(earlier, key=lambda other: (other.born, other.id)).id] if earlier else None

    def _add_source(self, path: str, stream: Stream, replaced: Source | None) -> Reading:
        source = generations.new_source(self.sources, path, stream)
        before = self._before(source)
        if replaced and any(record.details.document for record in replaced.attempts):
            self.dropped |= {part.name for part in self._parts(replaced)}
            del self.readings[replaced.id]
        elif before and before.source.present and source.launch is None:
            source.first_state = before.successor()
        self.readings[source.id] = Reading(source, self.choice, again=self.again)
        return self.readings[source.id]

    def _drain(self, reading: Reading, stream: Stream, budget: int | None) -> bool:
        """True once nothing is left to wait for."""
        source, status = reading.source, stream.status
        if self.attached and self.attached.path == source.path:
            reading.note_launch(self.attached.began, self.attached.flags)
        if refusal := reading.refusal(source.path):
            if status.st_size != source.size or b"\n" in stream.read(source.cursor.offset, BLOCK):
                raise refusal
            return True
        formats = source.state and source.state.formats
        if reading.is_stale(stream, self.renew):
            if not self.again:
                self._yields[source.id] = changes.Yield(source.cursor.offset, self._row_count(reading), source.metrics)
            if source.first_state and (earlier := self._before(source)):  # it may have just been read again too
                source.first_state = earlier.successor() or source.first_state
            self._restart(reading, {})
        reading.live_from = self._live_from(source, stream)
        if status.st_size != source.size:
            source.exit_code = None
        before, was_new = changes.substance(source), source.state is None
        offset, position = source.cursor.offset, changes.position(source)
        while True:
            try:
                try:
                    self._read(reading, stream, budget)
                finally:
                    reading.settle()  # the cursor has moved, even if the disk then failed
                break
            except ReadAgain as again:
                self._restart(reading, again.hints)
        self._report_losses(reading)
        if changes.position(source) != position:
            source.stepped = status.st_mtime - (0 if reading.arrival else changes.idle_s(source.attempts[-1]))
            was_caught_up = not (was_new or self.again or source.size > offset + (1 << 20))
            source.seen_advancing |= was_caught_up or bool(reading.arrival)
        self.news |= changes.substance(source) != before or bool(reading.rows or reading.events)
        self.dirty |= self.news or source.cursor.offset != offset or formats != (source.state and source.state.formats)
        source.inode, source.size, source.modified = status.st_ino, status.st_size, status.st_mtime
        source.truncated = stream.truncated
        return not self.behind and reading.hole_seen is None

    def _row_count(self, reading: Reading) -> int:
        stored = sum(part.count for part in self._parts(reading.source) if part.kind == "rows")
        return stored + sum(map(len, reading.rows)) + len(reading.source.open_rows)

    def _report_losses(self, reading: Reading) -> None:
        source = reading.source
        if source.id not in self._yields or source.cursor.offset < self._yields[source.id].offset:
            return
        if note := changes.losses(source, self._yields.pop(source.id), self._row_count(reading)):
            self.notes.append(note)

    def _live_from(self, source: Source, stream: Stream) -> int | None:
        """Lines get their time of arrival only if we were watching when they came."""
        if self.attached and self.attached.path == source.path:
            return self.attached.live_from
        now, new_bytes = time.time(), stream.status.st_size - source.cursor.offset
        if self.watching_since is None or not stream.plain or stream.status.st_mtime < self.watching_since - 0.05:
            return None
        caught_up = (
            source.state is not None
            and source.size - source.cursor.offset < 1 << 20
            and now - self._polled < _CURRENT_S
        )
        return 0 if caught_up or (source.state is None and new_bytes <= _FRESH_BYTES) else None

    def _read(self, reading: Reading, stream: Stream, budget: int | None) -> None:
        source, read = reading.source, 0
        doubtful = not (self.job.explicit or is_surely_log(source.path))
        for size in reading.read(stream, live=self.live):
            self.on_read(size)
            read += size
            if doubtful and source.cursor.offset >= _PROBE // 2:
                if not any(record.is_training for record in reading.closed + reading.reader.ending().attempts):
                    return
                doubtful = False
            full = self.store and sum(map(len, reading.rows + reading.events)) >= PART_ROWS
            # A packed file cannot be resumed cheaply, so it is read in one go.
            if budget is not None and stream.plain and (full or read >= budget):
                self.behind = True
                return
            if full:
                reading.settle()
                source.size, source.modified, self.dirty = stream.status.st_size, stream.status.st_mtime, True
                self.commit()
            else:
                self.renew()

    def renew(self) -> None:
        # If the store is gone for a while, the next commit says so.
        with contextlib.suppress(OSError):
            if self.writer:
                self.writer.lock.renew()

    def _parts(self, source: Source) -> list[Part]:
        parts = self.writer.manifest.parts if self.writer else []
        return [part for part in parts if part.source == source.id and part.name not in self.dropped]

    def _stored_rows(self, source: Source, *, keep: bool) -> list[pa.Table]:
        """Where and when a source's rows came. Parts that cannot be read are dropped, and all if not `keep`."""
        tables = []
        for part in self._parts(source):
            assert self.writer is not None
            try:
                table = self.writer.snapshot().read_part(part)
                tables += [table.select(arrivals.COLUMNS)] if part.kind == "rows" else []
            except RunDamaged:
                self.dropped.add(part.name)
            self.dropped |= set() if keep else {part.name}
        return tables

    def _restart(self, reading: Reading, hints: dict[str, object]) -> None:
        reading.restart(hints, self._stored_rows(reading.source, keep=False))
        self._seen.pop(reading.source.path, None)
        self.dirty = self.news = True

    def _pending(self) -> dict[tuple[int, str], pa.Table]:
        return {
            (reading.source.id, kind): pa.concat_tables(tables)
            for reading in self.readings.values()
            for kind, tables in (("rows", reading.rows), ("events", reading.events))
            if tables
        }

    @property
    def backlog(self) -> int:
        return sum(len(table) for reading in self.readings.values() for table in reading.rows + reading.events)

    def commit(self, *, final: bool = False) -> bool:
        """False if there was nothing to store. What a failed commit held is kept for the next."""
        assert self.store is not None
        if not self.dirty or not (self.writer or self.is_training):
            return False
        try:
            if self.writer is None:
                name = self.store.claim(self.job.names, None if self.job.named else self.job.key)
                self.writer = Writer(self.store, name)
                if self.writer.manifest.sources:
                    raise HubError(f"Another process has just stored the run {name}; try again.")
            self.store.link(self.writer.name, {classify(path).family for path in self.job.paths})
            self.writer.commit(self.sources, self._pending(), self.dropped, final=final)
        except OSError as error:
            raise StoreUnwritable.because(self.store.path, error) from None
        for reading in self.readings.values():
            reading.rows, reading.events = [], []
        self.dropped, self.dirty, self.news = set(), False, False
        return True

    def end_of_output(self, exit_code: int | None) -> None:
        """The job whose output we save has ended: its last line is whole, with or without a line end."""
        self.live = False
        self._seen.clear()
        self.poll()
        assert self.attached is not None
        source = generations.at_path(self.sources, path := self.attached.path)
        if source is None and exit_code:  # it failed without a word
            with contextlib.suppress(OSError, NotALog), open_log(path) as stream:
                self._drain(reading := self._add_source(path, stream, None), stream, None)
                source = reading.source
        if source:
            source.exit_code, self.dirty = exit_code, True
            if self.readings[source.id].refusal(path):
                source.size = fresh_status(path).st_size  # the code stands until the log grows past this
            else:
                self.readings[source.id].settle()

    def finish(self) -> None:
        """Commit, publish the `parquet` folder and let go of the run."""
        try:
            self.dirty |= bool(self.writer and self.live and self.writer.manifest.parts[4:])
            self.commit(final=True)
            if self.writer:
                self.writer.publish()
        except OSError as error:
            assert self.store is not None
            raise StoreUnwritable.because(self.store.path, error) from None
        finally:
            self.close()

    def close(self) -> None:
        if self.writer:
            self.writer.close()

    def in_memory(self) -> Run:
        """The run as read so far, for a follower with no store."""
        run = Run(Manifest(self.job.names[0], 0, self.sources))
        for (source, kind), table in self._pending().items():
            name = f"{kind}-{source}"
            part = (
                Part(name, "rows", source, len(table), spans_of(table))
                if kind == "rows"
                else Part(name, "events", source, len(table))
            )
            run.manifest.parts.append(part)
            run.unsaved[name] = table
        return run
