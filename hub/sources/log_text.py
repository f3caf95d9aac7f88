"""Any stretch of a log's bytes as the rows that a reader sees: masked, and with a bar's overdrawn frames left out.

A row is the text between two line ends, of which a carriage return is one. It belongs to the stretch in which it
begins, so stretches that adjoin give each row once, wherever they are cut.
"""

import codecs
import contextlib
import os
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from hub.sources.streams import Stream
from hub.store.manifest import Source
from parsers.text.lines import MAX_LINE, clean, visible
from parsers.text.quoted import masked_lines

WIDTH = 20_000  # characters of a row
MARGIN = 128 << 10  # bytes that are read on each side of a stretch: room for a row of `WIDTH`, and for its context
_CONTEXT = 16  # rows before those shown, in which a secret may begin
_UNPROVEN = 64 << 10  # bytes that are shown of a file of which no line was read, and which could thus be any file
_SLAB = 16 << 20
_BREAK = re.compile(rb"\n|\r|\0\0+")
_BLANK_REST = re.compile(rb"(?:[ \t\r]|\x1b\[[\d;?]*[A-Za-z])*+\n")
_BAR_WITH_UNITS = re.compile(r"%\|[^|]*\| *\S+ \[[^\[\]]*\]$")  # as of a download, which the parsers have no use for


@dataclass(frozen=True)
class Row:
    offset: int
    end: int
    number: int
    text: str
    is_cut: bool = False
    is_lost: bool = False  # it ran into NULs, and has no text


class LogText:
    """An open log. An archive is unpacked from its start for each step back, so it is read in large slabs."""

    def __init__(self, stream: Stream, source: Source) -> None:
        self._stream, self._slab_at, self._slab = stream, 0, b""
        read = source.cursor.offset
        whole = read + len(stream.read(read, MAX_LINE)) if stream.packed else stream.file.seek(0, os.SEEK_END)
        self.size = whole if read else min(whole, _UNPROVEN)
        self.has_unread = self.size < whole or (stream.packed and whole == read + MAX_LINE)
        self.is_packed = stream.packed

    def read(self, start: int, stop: int) -> bytes:
        stop = min(stop, self.size)
        if not self.is_packed:
            return self._stream.read(start, max(stop - start, 0))
        if start < self._slab_at or stop > self._slab_at + len(self._slab):
            self._slab_at = max(start - _SLAB, 0)
            self._slab = self._stream.read(self._slab_at, stop + _SLAB - self._slab_at)
        return self._slab[start - self._slab_at : stop - self._slab_at]

    def unmasked(self, start: int, stop: int, pinned: Sequence[int] = ()) -> Iterator[Row]:
        """The rows that begin in a stretch, numbered from 0 at its start. A frame at a `pinned` offset stays."""
        held: _Piece | None = None  # whether it shows depends on the next
        for piece in self._pieces(start, stop + MARGIN):
            if not (piece.row.text or piece.row.is_lost or piece.is_blank_line):
                continue
            if held and (holds_any(held.row, pinned) or not _is_overdrawn(held, piece)):
                yield held.row
            if piece.row.offset >= stop:
                return
            held = piece
        if held:
            yield held.row

    def masked(self, rows: Sequence[Row]) -> list[Row]:
        """Of rows that follow one another."""
        if not rows:
            return []
        backwards = self.read(max(rows[0].offset - MARGIN, 0), rows[0].offset)[::-1]
        before = (visible(found[0][::-1]).rstrip() for found in re.finditer(rb"[^\r\n]+", backwards))
        context = list(islice(filter(None, before), _CONTEXT))[::-1]
        texts = islice(masked_lines(context + [row.text for row in rows if row.text], WIDTH), len(context), None)
        shown = ((row, next(texts) if row.text else "") for row in rows)
        return [replace(row, text=text, is_cut=row.is_cut or len(row.text) > WIDTH) for row, text in shown]

    def _pieces(self, start: int, stop: int) -> Iterator["_Piece"]:
        base = max(start - 2, 0)  # the bytes before `start` show whether a row begins there
        data, at, number, begins_line = self.read(base, stop), 0, 0, not base
        while at < len(data):
            found = _BREAK.search(data, at)
            end, after = found.span() if found else (len(data), len(data))
            ending = data[end : end + 1]
            if base + at >= start:
                is_cut, is_lost = not found and stop < self.size, ending == b"\0"
                raw = b"" if is_lost else _whole_characters(data[at:end]) if is_cut else data[at:end]
                row = Row(base + at, base + end, number, visible(raw).rstrip(), is_cut, is_lost)
                yield _Piece(row, raw, begins_line and not row.text and bool(_BLANK_REST.match(data, end)))
            number += ending == b"\n" and base + end >= start
            at, begins_line = after, ending == b"\n"


@dataclass(frozen=True)
class _Piece:
    row: Row
    raw: bytes
    is_blank_line: bool


def holds_any(row: Row, offsets: Sequence[int]) -> bool:
    """The offsets are in order."""
    index = bisect_left(offsets, row.offset)
    return index < len(offsets) and offsets[index] <= row.end


def _is_overdrawn(piece: _Piece, following: _Piece) -> bool:
    is_same_line = piece.row.number == following.row.number
    # An inner bar is drawn on the next line, and then moves the cursor up again.
    return (is_same_line or piece.raw.endswith(b"\x1b[A")) and _is_frame(piece) and _is_frame(following)


def _is_frame(piece: _Piece) -> bool:
    return bool(_BAR_WITH_UNITS.search(piece.row.text)) or [part.kind for part in clean(piece.raw)] == ["frame"]


def _whole_characters(raw: bytes) -> bytes:
    """Half a character at the end would have the whole row taken for another encoding."""
    for encoding in ("utf-8", "gbk"):
        with contextlib.suppress(UnicodeError):
            return codecs.getincrementaldecoder(encoding)().decode(raw).encode(encoding)
    return raw
