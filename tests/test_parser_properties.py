"""The parser gives one reading of a log, however the log is cut up and whichever path reads it."""

import importlib.util
import itertools
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CASES, ROOT, SAMPLES, read, write

from hub.analysis.summary import summarise
from hub.ingest.format_choice import FormatChoice, rulebook
from hub.plain import records, to_json
from hub.words.summary import summary_json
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


@settings(max_examples=300)
@given(st.sampled_from(SMALL), st.lists(st.integers(0, 5000), max_size=12), st.booleans())
def test_any_split_with_saved_state_reads_as_the_whole(data, places, columnar):
    whole, _ = parse_in_blocks(cut(data, []), columnar=False)
    assert parse_in_blocks(cut(data, places), columnar=columnar, restore=True)[0] == whole


@pytest.mark.parametrize("path", [*CASES[:14], *sorted(SAMPLES.glob("*.log"))], ids=lambda path: path.stem)
def test_columnar_equals_line_by_line(path):
    blocks = cut(path.read_bytes(), [])
    assert parse_in_blocks(blocks, columnar=True)[0] == parse_in_blocks(blocks, columnar=False)[0]


def _steady_logs():
    spec = importlib.util.spec_from_file_location("workloads", ROOT / "benchmarks" / "workloads.py")
    workloads = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(workloads)
    timed = "".join(
        f"{line}time (ms) | forward: 1{n}.5 | mtp_{n % 2} loss: 3.{n}\n"
        for n, line in enumerate(workloads.megatron(120))
    )
    return {
        "megatron": "".join(workloads.megatron(120)),
        "megatron with timers, colour and a prefix": "".join(
            f"7: \x1b[1m{line}\x1b[0m\n" for line in timed.replace("mtp_1", "mtp_0").splitlines()
        ),
        "digits in keys": timed.replace("mtp_1", "mtp_0", 45).replace("mtp_1", "mtp_2"),
        "cpm": "".join(workloads.cpm(120)),
        "trainer": "".join(workloads.trainer(120)),
        "colossalai": "".join(list(workloads.colossalai(5000))[:300]),
        "generic": "".join(f"epoch 1 step {n} loss {9 - n / 50:.2f} lr 1e-0{4 + n % 2}\n" for n in range(120)),
        "noise": "".join(list(workloads.noise(40))[:2500]),
    }


STEADY = {name: text.encode() for name, text in _steady_logs().items()}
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


@pytest.mark.parametrize("name", sorted(STEADY.keys() - {"digits in keys"}))
def test_a_steady_log_is_mostly_read_in_columns(name):
    (rows, *_), in_columns = parse_in_blocks(cut(STEADY[name], []), columnar=True)
    assert in_columns > len(rows) / 2


@settings(max_examples=250)
@given(st.sampled_from(sorted(STEADY)), st.lists(EDITS, max_size=5), st.lists(st.integers(0, 5000), max_size=2))
def test_columnar_equals_line_by_line_whatever_interrupts_a_stretch(name, edits, places):
    data = edited(STEADY[name], edits)
    assert parse_in_blocks(cut(data, places), columnar=True)[0] == parse_in_blocks(cut(data, []), columnar=False)[0]


JUNK = st.sampled_from(
    [
        b"9" * 30,
        b"-1",
        b"0",
        b"nan",
        b"inf",
        b"1e999",
        b"\x00",
        b"\xff",
        b"\x1b[",
        b"|",
        b"{",
        b"'",
        b"/",
        b" ",
        b"\r",
        b"\n",
        b"",
    ]
)


@settings(max_examples=400)
@given(
    st.sampled_from(SMALL), st.lists(EDITS, max_size=4), st.lists(st.tuples(st.integers(0, 10**6), JUNK), max_size=8)
)
def test_mangled_lines_never_raise(tmp_path_factory, data, edits, junk):
    data = edited(data, edits)
    for where, piece in junk:
        numbers = list(re.finditer(rb"[\d.]+|[|:=]", data))
        number = numbers[where % len(numbers)]
        data = data[: number.start()] + piece + data[number.end() :]
    summary = summarise(read(write(tmp_path_factory.getbasetemp() / "mangled.log", b"a note\n" * 200 + data)))
    assert to_json(shown := summary_json(summary))
    assert not [note for note in shown["notes"] if "made the format" in note]
    steps = summary.run.rows(["step"])["step"].to_pylist()
    assert steps == sorted(set(steps))
