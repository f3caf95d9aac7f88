"""Reads the whole records that lie past a cursor. No threads, no sleeps, and no byte is hashed until it is final."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from hub.sources.streams import Stream
from hub.store.fingerprint import WINDOW, hash_of, head_before, tail_before, window_before
from hub.store.manifest import Cursor
from parsers.text.lines import MAX_LINE

BLOCK = 4 << 20
_REMEMBERED = 8


def continues(stream: Stream, cursor: Cursor) -> bool:
    """Whether this file holds the bytes that the cursor has passed."""
    if not cursor.offset:
        return True
    offset, read = cursor.offset, stream.read
    return head_before(offset, read) == cursor.head and tail_before(offset, read) == cursor.tail


def is_earlier_copy(stream: Stream, cursor: Cursor, modified: float) -> bool:
    """Whether this file is what the cursor's file was a few reads ago, as copytruncate leaves it."""
    older = stream.status.st_mtime <= modified  # a newer one that only starts alike is a re-run
    return not stream.read(cursor.offset - 1, 1) and any(
        tail_before(at, stream.read) == tail and (older or not stream.read(at, 1)) for at, tail in cursor.earlier
    )


def is_copy(stream: Stream, original: Stream) -> bool:
    size = stream.status.st_size
    return (
        stream.plain
        and stream.read(0, min(size, WINDOW)) == original.read(0, min(size, WINDOW))
        and window_before(size, stream.read) == window_before(size, original.read)
    )


@dataclass
class Chunk:
    data: bytes  # whole records; empty where bytes are skipped
    cursor: Cursor  # after them
    skipped: int = 0
    hole: int | None = None  # the number of lines before the first NUL


class Tail:
    """Iterates over the chunks past a cursor that `continues` has accepted. `rest` is then the unfinished end."""

    def __init__(
        self,
        stream: Stream,
        cursor: Cursor,
        whole: Callable[[bytes, int], int],
        *,
        wait_at_nul: bool,
        binary: bool = False,
        pauses: Sequence[int] = (),
    ) -> None:
        """`whole` is the reader's. A chunk ends at each of the offsets in `pauses` where a record does."""
        self.whole, self.binary = whole, binary
        self.stream, self.cursor, self.wait_at_nul, self.pauses = stream, cursor, wait_at_nul, pauses
        self.rest = b""
        self.waiting = False
        self.most = BLOCK  # bytes in the next chunk, unless a record is longer

    def __iter__(self) -> Iterator[Chunk]:
        cursor, stream, carried = self.cursor, self.stream, b""
        window = window_before(cursor.offset, stream.read)
        passed = 0
        while True:
            pause = min((at for at in self.pauses if at > max(cursor.offset, passed)), default=None)
            length = BLOCK if pause is None else min(BLOCK, pause - cursor.offset)
            passed = cursor.offset + length if length < BLOCK else passed
            if stream.plain:
                data = stream.read(cursor.offset, length)
                if cursor.offset and tail_before(cursor.offset, stream.read) != cursor.tail:
                    return  # overwritten while we read; the next poll starts a new generation
            else:
                data = carried + stream.read(cursor.offset + len(carried), max(length - len(carried), 0))
            short = self._short_cut(data, cursor.skipping)
            taken, skips, nul = (short, False, -1) if short else self._cut(data, cursor.skipping)
            if taken:
                head = (
                    cursor.head if cursor.offset >= WINDOW else hash_of((window + data[: min(taken, WINDOW)])[:WINDOW])
                )
                window = (window + data[max(taken - WINDOW, 0) : taken])[-WINDOW:]
                earlier = (*cursor.earlier[1 - _REMEMBERED :], (cursor.offset, cursor.tail)) if cursor.offset else ()
                inside_line = skips and taken == len(data) and data[-1] != 0
                cursor = Cursor(cursor.offset + taken, head, hash_of(window), earlier, inside_line)
                hole = data.count(b"\n", 0, nul) if 0 <= nul < taken else None
                yield Chunk(b"" if skips else data[:taken], cursor, taken * skips, hole)
            carried = data[taken:]
            is_last = not taken if self.binary else len(data) < length and not skips
            if not short and (self.waiting or is_last or not data):
                self.rest = b"" if cursor.skipping or len(data) == BLOCK else carried
                return

    def _short_cut(self, data: bytes, skipping: bool) -> int:
        """The whole records within `most`, where more follows and nothing among them needs care."""
        if len(data) <= self.most or skipping or (not self.binary and data.find(0, 0, self.most) >= 0):
            return 0
        return self.whole(data, self.most)

    def _cut(self, data: bytes, skipping: bool) -> tuple[int, bool, int]:
        """How many bytes to take, whether they are skipped, and where the first NUL is."""
        if self.binary:
            return self.whole(data, len(data)), False, -1
        nul = data.find(0)
        # NFS may show NULs where another host's write has not arrived yet.
        self.waiting = nul >= 0 and self.wait_at_nul
        end = nul if self.waiting else len(data)
        if skipping:
            first = min((at for at in (data.find(b"\n", 0, end), data.find(b"\r", 0, end)) if at >= 0), default=end)
            if first:
                return first, True, nul
        whole = self.whole(data, end)
        if whole or end <= MAX_LINE:
            return whole, False, nul
        return (data.rfind(0, 0, end) + 1) or end, True, nul
