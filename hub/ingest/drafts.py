"""Drafts a TOML format from lines that nothing has read."""

import json
import re
from itertools import pairwise

from parsers.explain import NUMBERS, Lines
from parsers.model.schema import COLUMNS, METRICS
from parsers.text.stamps import last_stamp

_KEY = re.compile(r"([A-Za-z][A-Za-z_]*)\W*$")


def draft_format(lines: Lines) -> str | None:
    """None unless a whole number rises from line to line, as a step does."""
    texts = [_after_stamp(line.text) for line in lines.first_few]
    numbers = list(NUMBERS.finditer(texts[0]))
    columns = list(zip(*(NUMBERS.findall(text) for text in texts), strict=False))
    step = next((index for index, column in enumerate(columns) if _counts_up(column)), None)
    if step is None or len(numbers) < 2:
        return None
    pattern, expected, done = "", dict[str, float](), 0
    for index, number in enumerate(numbers):
        between = texts[0][done : number.start()]
        is_total = index == step + 1 and between.strip() == "/"
        name = "step" if index == step else "total_steps" if is_total else _name(between, index, expected)
        pattern += f"{_literal(between)}(?P<{name}>{_pattern(number[0], index == step or is_total)})"
        expected[name], done = json.loads(f"{float(number[0].replace(',', '')[:40]):.12g}"), number.end()
    pairs = ", ".join(f"{name} = {value}" for name, value in expected.items())
    return (
        f'[[format]]\nname = "mine"\npattern = {_toml(pattern)}\n'
        f"samples = [{{ line = {_toml(texts[0])}, expect = {{ {pairs} }} }}]"
    )


def _pattern(number: str, is_count: bool) -> str:
    comma = "," * ("," in number)
    return rf"[\d{comma}]+" if is_count else rf"[-+.{comma}\deE]+|nan|inf"


def _after_stamp(text: str) -> str:
    stamp = last_stamp(text, 60)
    return (text[stamp.end() :] if stamp and not NUMBERS.search(text, 0, stamp.start()) else text).strip()


def _counts_up(column: tuple[str, ...]) -> bool:
    counts = [int(text.replace(",", "")) for text in column if text.replace(",", "").isdecimal()]
    rises = all(a <= b for a, b in pairwise(counts)) and 2 * len(set(counts)) > len(counts)
    return rises and len(counts) == len(column) > 1


def _name(before: str, index: int, taken: dict[str, float]) -> str:
    name = key[1].lower() if (key := _KEY.search(before)) else "value"
    is_free = name not in taken and name != "cells" and (name in METRICS or name not in COLUMNS) and key
    return name if is_free else f"{name}_{index}"


def _literal(text: str) -> str:
    """The padding before a number changes as it grows."""
    escaped = re.sub(r"([.^$*+?{}\[\]\\|()])", r"\\\1", text.rstrip())
    return re.sub(r"\s+", r"\\s+", escaped) + r"\s*" * bool(text)


def _toml(text: str) -> str:
    return f"'{text}'" if text.isprintable() and "'" not in text else json.dumps(text, ensure_ascii=False)
