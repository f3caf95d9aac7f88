"""A run's files as the log view offers them, and what is remembered of them between requests."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from hub.sources.excerpts import LogLine, kept_lines
from hub.sources.line_index import LineIndex
from hub.sources.log_errors import failure_offsets
from hub.store.manifest import CONSOLE, Source
from hub.store.quotes import source_key
from hub.store.reader import Run
from parsers import readers

_REMEMBERED = 16
T = TypeVar("T")


class _Recent(Generic[T]):
    def __init__(self) -> None:
        self._kept, self._lock = OrderedDict[Hashable, T](), threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            self._kept[key] = value = self._kept.pop(key) if key in self._kept else make()
            if len(self._kept) > _REMEMBERED:
                self._kept.popitem(last=False)
            return value


class RunLogs:
    def __init__(self) -> None:
        self._indexes, self._failures = _Recent[LineIndex](), _Recent[dict[int, list[int]]]()

    def index(self, run: Run, source: Source) -> LineIndex:
        return self._indexes.get((source_key(source), source.inode, source.readings), lambda: LineIndex(run, source))

    def failures(self, run: Run) -> dict[int, list[int]]:
        commit = run.name, run.manifest.version, *(source.born for source in run.manifest.sources)
        return self._failures.get(commit, lambda: failure_offsets(run))


def named_source(run: Run, name: str) -> Source | None:
    """By its number, or by its key, which stays the same while a chain grows."""
    return next((source for source in run.manifest.sources if name in (str(source.id), source_key(source))), None)


def main_source(run: Run) -> Source | None:
    """The console that tells of the latest steps, or the nearest thing to it."""
    latest = run.attempts[-1].source if run.attempts else None

    def merit(source: Source) -> tuple[bool, bool, bool, float]:
        return source.kind == CONSOLE, not readers.is_binary(source.kind), source is latest, source.modified

    return max(run.manifest.sources, key=merit, default=None)


def short_names(run: Run) -> dict[int, str]:
    """Each source's path below the folder that holds them all."""
    paths = {source.id: os.path.abspath(source.path) for source in run.manifest.sources}
    folder = os.path.commonpath([os.path.dirname(path) for path in paths.values()] or ["/"])
    return {source_id: os.path.relpath(path, folder) for source_id, path in paths.items()}


def stored_lines(run: Run, source: Source, line: int | None) -> list[LogLine]:
    """Of a log that is gone: the quote that holds a line, with that line cited; with no line, its last quote."""
    clues = [clue for record in source.attempts for clue in record.end.clues]
    for clue in sorted(clues, key=lambda clue: -clue.line if line is None else abs(clue.line - line)):
        lines = kept_lines(run, source.id, clue.offset)
        if lines and line in (None, clue.line):
            return lines
        if any(kept.number == line for kept in lines):
            return [kept._replace(cited=kept.number == line) for kept in lines]
    return []
