"""A log of any size, a page at a time. A page costs the same wherever it lies, but in an archive or a UTF-16 file."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from hub.sources.line_index import LineIndex
from hub.sources.log_text import LogText, Row

PAGE_ROWS = 150
PAGE_BYTES = 64 << 10


@dataclass(frozen=True)
class Page:
    """The rows that begin from `start` up to `stop`. Inside a huge line or a long-lived bar there may be none."""

    start: int
    stop: int
    rows: list[Row]
    cited: int | None = None  # the offset of the row that was asked for


@dataclass(frozen=True)
class Pager:
    """Its methods raise `StillCounting` if the lines' numbers are not known by the deadline."""

    text: LogText
    index: LineIndex
    deadline: float  # by `time.monotonic`
    pinned: Sequence[int] = ()  # offsets, in order, of frames that show although a later one overdraws them

    def after(self, offset: int) -> Page:
        start = stop = min(offset, self.text.size)
        rows: list[Row] = []
        while stop < self.text.size and not rows and (stop == start or time.monotonic() < self.deadline):
            rows = list(islice(self.text.unmasked(stop, stop + PAGE_BYTES, self.pinned), PAGE_ROWS + 1))
            stop = rows.pop().offset if len(rows) > PAGE_ROWS else min(stop + PAGE_BYTES, self.text.size)
        return Page(start, stop, self._finished(rows))

    def before(self, offset: int) -> Page:
        start = stop = min(offset, self.text.size)
        rows: list[Row] = []
        while start and not rows and (stop == start or time.monotonic() < self.deadline):
            earlier = max(start - PAGE_BYTES, 0)
            rows = list(deque(self.text.unmasked(earlier, start, self.pinned), PAGE_ROWS))
            start = rows[0].offset if len(rows) == PAGE_ROWS else earlier
        return Page(start, stop, self._finished(rows))

    def around(self, offset: int) -> Page:
        """Cites the row that holds a byte."""
        page = replace(self, pinned=sorted([*self.pinned, offset]))._both_ways(offset)
        return replace(page, cited=max((row.offset for row in page.rows if row.offset <= offset), default=None))

    def around_line(self, line: int, offset: int | None = None) -> Page:
        """The offset picks among the line's rows, if it lies in the line. Past the last line, nothing is cited."""
        if offset is not None and offset < self.text.size and self.line_at(offset) == line:
            return self.around(offset)
        page = self._both_ways(self.index.start_of(self.text, line, self.deadline))
        return replace(page, cited=next((row.offset for row in page.rows if row.number >= line), None))

    def line_at(self, offset: int) -> int:
        return self.index.line_at(self.text, offset, self.deadline)

    def _both_ways(self, offset: int) -> Page:
        before, after = self.before(offset), self.after(offset)
        return Page(before.start, after.stop, before.rows + after.rows)

    def _finished(self, rows: list[Row]) -> list[Row]:
        shift = self.line_at(rows[0].offset) - rows[0].number if rows else 0
        return [replace(row, number=row.number + shift) for row in self.text.masked(rows)]
