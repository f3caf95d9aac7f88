"""The parser gives one reading of a log however it is cut up, and no line makes it fail."""

import re

from blocks import EDITS, SMALL, cut, edited, parse_in_blocks
from hypothesis import given, settings
from hypothesis import strategies as st
from support import read, write

from hub.analysis.summary import summarise
from hub.plain import to_json
from hub.words.summary import summary_json


@settings(max_examples=140)
@given(st.sampled_from(SMALL), st.lists(st.integers(0, 5000), max_size=12), st.booleans())
def test_any_split_with_saved_state_reads_as_the_whole(data, places, columnar):
    whole, _ = parse_in_blocks(cut(data, []), columnar=False)
    assert parse_in_blocks(cut(data, places), columnar=columnar, restore=True)[0] == whole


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


@settings(max_examples=170)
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
