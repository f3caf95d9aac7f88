"""A property test draws the same examples, whatever else has been imported."""

import importlib
import sys

from hypothesis import given, seed
from hypothesis import strategies as st
from support import write


def drawn():
    examples = []

    @seed(0)
    @given(st.lists(st.integers(), min_size=5))
    def collect(numbers):
        examples.append(numbers)

    collect()
    return examples


def test_the_literals_of_a_module_do_not_change_the_examples(tmp_path, monkeypatch):
    before = drawn()
    write(tmp_path / "unrelated.py", f"SIZES = {list(range(70_001, 70_200))}\n")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("unrelated")
    after = drawn()
    del sys.modules["unrelated"]
    assert after == before
