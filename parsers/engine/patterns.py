"""What can be told about a pattern without running it. The tree comes from the parser inside `re`."""

import re
from collections.abc import Iterator
from itertools import groupby
from re import _parser  # type: ignore[attr-defined]
from typing import Any

Nodes = list[tuple[Any, Any]]
_DIGITS = frozenset(map(ord, "0123456789"))
_MAY_TELL_DIGITS_APART = re.compile(r"\d|\(\?P=|\\N|[!-/]-[:-~]")
_HARMLESS_DIGITS = re.compile(r"\{\d*,?\d*\}|0-9")


def needles_of(pattern: str) -> tuple[str, ...]:
    """Texts of which every match holds one, as long as can be found; at worst the empty text."""
    return _needles(list(_parser.parse(pattern)))


def _needles(nodes: Nodes) -> tuple[str, ...]:
    choices: list[tuple[str, ...]] = [("",), *((text,) for text in _literals(nodes))]
    for operator, argument in nodes:
        if operator is _parser.SUBPATTERN:
            choices.append(_needles(list(argument[-1])))
        elif operator is _parser.BRANCH:
            choices.append(tuple(text for branch in argument[1] for text in _needles(list(branch))))
    return max(choices, key=lambda texts: min(map(len, texts)))


def words_with_digits(pattern: str) -> tuple[str, ...] | None:
    """The literal texts, such as `bf16`, through which a pattern tells one digit from another.

    None if it does so in another way too, as `[1-9]` or a back-reference does.
    """
    if not _MAY_TELL_DIGITS_APART.search(_HARMLESS_DIGITS.sub("", pattern)):
        return ()  # most patterns, and parsing them all again would slow every start
    sequences = list(_sequences(_parser.parse(pattern)))
    if any(_picks_digits(operator, argument) for nodes in sequences for operator, argument in nodes):
        return None
    return tuple(text for nodes in sequences for text in _literals(nodes) if not _DIGITS.isdisjoint(map(ord, text)))


def _literals(nodes: Nodes) -> list[str]:
    runs = groupby(nodes, key=lambda node: node[0] is _parser.LITERAL)
    return ["".join(chr(code) for _, code in run) for is_literal, run in runs if is_literal]


def _sequences(tree: Any) -> Iterator[Nodes]:
    """Every sequence of nodes in the tree, however deep."""
    if isinstance(tree, _parser.SubPattern):
        yield list(tree)
    if isinstance(tree, _parser.SubPattern | list | tuple):
        for child in tree:
            yield from _sequences(child)


def _picks_digits(operator: Any, argument: Any) -> bool:
    if operator is _parser.IN:
        ranges = [(item, item) if kind is _parser.LITERAL else item for kind, item in argument]
        ranges = [ends for ends in ranges if isinstance(ends, tuple)]
        return 0 < sum(any(low <= digit <= high for low, high in ranges) for digit in _DIGITS) < len(_DIGITS)
    return operator is _parser.GROUPREF or (operator is _parser.NOT_LITERAL and argument in _DIGITS)
