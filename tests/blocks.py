"""Feeds a log to the console's reader in blocks, and cuts and spoils logs for that."""

import itertools
import json
import re

from hypothesis import strategies as st
from support import CASES

from hub.ingest.format_choice import FormatChoice, rulebook
from hub.plain import records, to_json
from parsers.columnar.block import prepare
from parsers.console import ConsoleReader
from parsers.model.reader import ReadAgain

RULES = rulebook(FormatChoice())
SMALL = [path.read_bytes() for path in CASES if path.stat().st_size < 40_000]


def parse_in_blocks(blocks, *, columnar, restore=False, rules=RULES):
    """Everything that the parser reports, and how many rows came column by column."""
    hints = {}
    while True:
        parser, batches = ConsoleReader(rules, hints=hints), []
        try:
            for block in blocks:
                batches.append(parser.feed(block, None, prepare(block, rules, columnar=columnar)))
                if restore:
                    parser = ConsoleReader(rules, parser.save())
            ending = parser.ending()
            break
        except ReadAgain as again:
            hints = again.hints
    batches.append(ending)
    rows = [row | {"extra": dict(sorted(row["extra"].items()))} for batch in batches for row in records(batch.table())]
    others = (
        [item for batch in batches for item in batch.events],
        [item for batch in batches for item in batch.attempts],
    )
    in_columns = sum(len(batch.columnar) for batch in batches if batch.columnar is not None)
    return json.loads(to_json([rows, *others, sorted(ending.metrics), ending.problems])), in_columns


def lines_of(data):
    return re.findall(rb"[^\r\n]*[\r\n]", data + b"\n")


def cut(data, places):
    lines = lines_of(data)
    edges = sorted({0, len(lines), *(place % len(lines) for place in places)})
    return [b"".join(lines[start:end]) for start, end in itertools.pairwise(edges)]


INTRUDERS = [line for data in SMALL for line in lines_of(data)[:40:3] if line.strip()]
EDITS = st.tuples(
    st.sampled_from(["drop", "repeat", "digit", "zero", "nan", "intrude", "rewind", "glue", "tear"]),
    st.integers(0, 10**6),
    st.integers(0, 10**6),
)


def edited(data, edits):
    lines = lines_of(data)
    for kind, where, what in edits:
        at = where % len(lines)
        line, numbers = lines[at], list(re.finditer(rb"\d[\d.]*", lines[at]))
        number = numbers[what % len(numbers)] if numbers else None
        if kind in ("digit", "zero", "nan") and number:
            other = {
                "digit": re.sub(rb"\d", b"%d" % (what % 10), number[0]),
                "zero": re.sub(rb"\d", b"0", number[0]),
                "nan": b"nan",
            }
            lines[at] = line[: number.start()] + other[kind] + line[number.end() :]
        elif kind == "rewind":
            lines[at:at] = lines[max(at - what % 60, 0) : at]
        else:
            replacements = {
                "drop": b"\n",
                "repeat": line * 2,
                "glue": line[:-1],
                "tear": line[: what % (len(line) + 1)] + b"\n",
            }
            lines[at] = replacements.get(kind, INTRUDERS[what % len(INTRUDERS)] + line)
    return b"".join(lines)
