"""The raw log around a row or event. Only a run's own sources can be reached, and only while they hold what we read."""

import re
from typing import NamedTuple

from hub.sources.generations import peek_source
from hub.sources.streams import Stream
from hub.store import quotes
from hub.store.reader import Run
from parsers import readers
from parsers.text.lines import clean, visible
from parsers.text.quoted import masked_lines

_REACH = 64 << 10
QUOTED_WIDTH = 1000  # characters; a line that is cut to it ends in an ellipsis
_CONTEXT = 8  # lines before those shown, in which a secret may begin


class LogLine(NamedTuple):
    number: int
    text: str
    cited: bool


def is_binary(run: Run, source_id: int) -> bool:
    """Whether the source has records in place of lines, and so no text to show."""
    source = run.source(source_id)
    return source is not None and readers.is_binary(source.kind)


def log_around(
    run: Run, source_id: int, offset: int, line: int, before: int = 12, after: int = 12
) -> list[LogLine] | None:
    """None if the log is gone, has been overwritten or is binary."""
    source = run.source(source_id)
    if source is None or is_binary(run, source_id) or not 0 <= offset <= source.cursor.offset + _REACH:
        return None
    return peek_source(source, lambda stream: lines_around(stream, offset, line, before, after, _REACH), None)


def kept_lines(run: Run, source_id: int, offset: int) -> list[LogLine]:
    """Those around a cause, as they were stored with the run."""
    source = run.source(source_id)
    quote = source and quotes.find(run, source, offset)
    return [LogLine(line.number or 0, line.text, line.cited) for line in quote.lines] if quote else []


def lines_around(stream: Stream, offset: int, line: int, before: int, after: int, reach: int) -> list[LogLine] | None:
    """Masked. They lie within `reach` bytes each way."""
    start = max(offset - reach, 0)
    data = stream.read(start, offset - start + reach)
    at, lines = offset - start, list[LogLine]()
    number, previous, was_bar = line - data.count(b"\n", 0, at), 0, False
    for piece in re.finditer(rb"[^\r\n]+", data):
        number, previous = number + data.count(b"\n", previous, piece.start()), piece.start()
        text, cited = visible(piece[0]).rstrip(), piece.start() <= at < piece.end()
        # The first piece may start in the middle of a secret, where its key cannot be seen.
        if text and (cited or piece.start() or not start):
            is_bar = not cited and "%" in text and [part.kind for part in clean(piece[0])] == ["frame"]
            if is_bar and was_bar:
                lines.pop()  # as on a terminal, only a bar's last frame stays
            lines.append(LogLine(number, text, cited))
            was_bar = is_bar
    middle = next((index for index, found in enumerate(lines) if found.cited), None)
    if middle is None:
        return None
    first = max(middle - before, 0)
    context, shown = lines[max(first - _CONTEXT, 0) : first], lines[first : middle + after + 1]
    texts = list(masked_lines([found.text for found in context + shown], QUOTED_WIDTH))[len(context) :]
    return [
        found._replace(text=f"{text[: QUOTED_WIDTH - 1]}…" if len(found.text) > QUOTED_WIDTH else text)
        for found, text in zip(shown, texts, strict=True)
    ]
