"""What the log view says of a file that it cannot show, or not all of."""

from hub.words import spell

GONE = "The log is gone or has been overwritten; the stored rows remain."
UNREADABLE = "The server's user may not read this log; the stored rows remain."
UNREAD = "The rest of this file shows once trainhub has read it."
BROKEN_ARCHIVE = "This archive is truncated or damaged; what it holds is shown."


def binary(record: int | None) -> str:
    what = "a binary file" if record is None else f"record {record:,} of a binary file"
    return f"This is {what}, which has no text to show."


def too_few_lines(lines: int) -> str:
    return f"This file has only {spell.plural(lines, 'line')}."
