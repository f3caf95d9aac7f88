"""Between a log's line numbers and its offsets. Lines are counted from the nearest place whose number is known."""

import contextlib
import threading
import time
from bisect import bisect_left, insort
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hub.errors import RunUnreadable
from hub.sources.log_text import LogText
from hub.store.manifest import CONSOLE, Source
from hub.store.reader import Run

_STRIDE = 4 << 20  # bytes between the places that are remembered
_WORTH_COUNTING = 32 << 20  # bytes; from further away, the run's stored rows are asked first
_ROW_STRIDE = 4096


class Place(NamedTuple):
    offset: int
    line: int


class StillCounting(Exception):
    """The time is up. What was counted is remembered, so the same call goes on from there."""

    def __init__(self, reached: Place) -> None:
        self.reached = reached


class LineIndex:
    """Of one generation of a file. Each call makes some headway, however near its deadline is."""

    def __init__(self, run: Run, source: Source) -> None:
        self._known, self._lock = [Place(0, 1)], threading.Lock()
        self._stored = _stored_places(run, source)

    def line_at(self, text: LogText, offset: int, deadline: float) -> int:
        with self._lock:
            while True:
                index = bisect_left(self._known, (offset,))
                at = min(self._known[max(index - 1, 0) : index + 1], key=lambda place: abs(place.offset - offset))
                if at.offset > text.size:  # the file has lost an end that was never stored
                    del self._known[index:]
                    continue
                if abs(at.offset - offset) <= _STRIDE:
                    return _moved(text, at, offset).line
                if abs(at.offset - offset) <= _WORTH_COUNTING or not self._learn_stored():
                    insort(
                        self._known, at := _moved(text, at, at.offset + (_STRIDE if at.offset < offset else -_STRIDE))
                    )
                if time.monotonic() > deadline:
                    raise StillCounting(at)

    def start_of(self, text: LogText, line: int, deadline: float) -> int:
        """The file's size if it has no such line."""
        with self._lock:
            while line > 1:
                index = bisect_left(self._known, line, key=lambda place: place.line)
                at = self._known[index - 1]
                limit = self._known[index].offset if index < len(self._known) else text.size
                if limit - at.offset <= _WORTH_COUNTING or not self._learn_stored():
                    data = text.read(at.offset, at.offset + _STRIDE)
                    if at.line + (count := data.count(b"\n")) >= line:
                        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
                        return at.offset + int(ends[line - at.line - 1]) + 1
                    if len(data) < _STRIDE:
                        return text.size
                    insort(self._known, at := Place(at.offset + _STRIDE, at.line + count))
                if time.monotonic() > deadline:
                    raise StillCounting(at)
        return 0

    def _learn_stored(self) -> bool:
        places = next(self._stored, None)
        self._known = sorted({*self._known, *places}) if places else self._known
        return places is not None


def _moved(text: LogText, known: Place, offset: int) -> Place:
    lines = text.read(min(known.offset, offset), max(known.offset, offset)).count(b"\n")
    return Place(offset, known.line + (lines if offset > known.offset else -lines))


def _stored_places(run: Run, source: Source) -> Iterator[list[Place]]:
    """Some of the places that the run's rows cite, a stored file at a time. They spare a count from the top."""
    if source.kind != CONSOLE:
        return
    yield [Place(clue.offset, clue.line) for record in source.attempts for clue in record.end.clues]
    with contextlib.suppress(RunUnreadable):
        for part in run.manifest.parts_of(source.id, "rows"):
            table = run.read_part(part, ["offset", "line"])
            offsets, lines = (table[name].to_numpy()[::-_ROW_STRIDE].tolist() for name in ("offset", "line"))
            yield list(map(Place, offsets, lines))
