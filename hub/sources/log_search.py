"""Finds the next row that holds some text, or an error, in steps of bounded work.

Masking is a hundred times slower than matching, so the raw bytes say which cells of a few lines are worth masking.
Only the masked rows decide, and a step ends only between blocks: where it ends does not tell what a secret holds.
"""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from hub.sources import log_errors
from hub.sources.log_text import MARGIN, LogText, Row, holds_any
from parsers.text.lines import INVISIBLE

BLOCK = 512 << 10
_CELL = 4096
_LINE_END = re.compile(rb"[\r\n]")
_COLOUR = re.compile(r"\x1b\[[\d;?]{0,40}[A-Za-z]")  # most of what `INVISIBLE` finds, and much faster


@dataclass(frozen=True)
class Wanted:
    hint: str  # an RE2 pattern that fits the unmasked text wherever `fits` takes the masked
    fits: Callable[[str], object]
    offsets: Sequence[int] = ()  # in order; the rows there are wanted whatever they say


@dataclass(frozen=True)
class Step:
    found: int | None  # the row's offset
    reached: int  # where the next step begins


def containing(words: str) -> Wanted:
    """In any case. Stars may be a mask's, which the raw bytes lack."""
    unstarred = max(words.split("*"), key=len)
    hint = "(?i)" + "".join(f"\\x{{{ord(character):x}}}" for character in unstarred)
    return Wanted(hint, re.compile(re.escape(words), re.IGNORECASE).search)


def errors(failures: Sequence[int]) -> Wanted:
    return Wanted(log_errors.HINT, log_errors.says_error, failures)


def find(text: LogText, wanted: Wanted, origin: int, goal: int, deadline: float, pinned: Sequence[int] = ()) -> Step:
    """The row nearest to `origin`, of those that begin from the lower of the two offsets up to the higher."""
    at, goal = min(origin, text.size), min(goal, text.size)
    order = -1 if goal < at else 1
    while at != goal:
        reached = at + order * min(BLOCK, abs(goal - at))
        for start, stop in _likely_cells(text, wanted, min(at, reached), max(at, reached))[::order]:
            for row in text.masked(list(text.unmasked(start, stop, pinned)))[::order]:
                if is_wanted(row, wanted):
                    return Step(row.offset, row.offset)
        at = reached
        if time.monotonic() > deadline:
            break
    return Step(None, at)


def is_wanted(row: Row, wanted: Wanted) -> bool:
    return holds_any(row, wanted.offsets) or bool(wanted.fits(row.text))


def _likely_cells(text: LogText, wanted: Wanted, start: int, stop: int) -> list[tuple[int, int]]:
    data, at = text.read(start, stop + MARGIN), 0
    cells, readings = list[tuple[int, int]](), list[str]()
    while at < min(stop - start, len(data)):
        line_end = _LINE_END.search(data, min(at + _CELL, stop - start - 1))
        end = line_end.end() if line_end else len(data)
        cells.append((start + at, start + end))
        readings.append("\n".join(_readings(data[at:end])))
        at = end
    hinted = pc.match_substring_regex(pa.array(readings, pa.string()), wanted.hint).to_pylist()
    cited = [offset for offset in wanted.offsets if start <= offset < start + at]
    return [
        (first, min(last, stop))
        for (first, last), is_hinted in zip(cells, hinted, strict=True)
        if is_hinted or any(first <= offset < last for offset in cited)
    ]


def _readings(raw: bytes) -> Iterator[str]:
    """What a few lines may show as. Each line has an encoding of its own."""
    try:
        texts = [raw.decode()]
    except UnicodeDecodeError:
        texts = [raw.decode(encoding, "replace") for encoding in ("utf-8", "gbk", "latin-1")]
    for text in texts:
        text = (_COLOUR.sub("", text) if "\x1b" in text else text).replace("\xa0", " ")
        yield INVISIBLE.sub("", text) if "\x1b" in text or "\ufeff" in text or "]<std" in text else text
