"""Finds the rules for a line. Lines that differ only in their digits share a shape, which is looked at once."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from parsers.engine.rules import Format, Rule
from parsers.text import unwrap
from parsers.text.lines import Line

_ZEROS = str.maketrans("123456789", "000000000")
_NOT_A_LITERAL_DIGIT = re.compile(r"\{\d*,?\d*\}|0-9|\\x\w\w|\\u\w{4}")
CACHED_SHAPES, CACHED_LENGTH = 20_000, 2000


class Entry(NamedTuple):
    format: int
    rule: Rule
    needles: tuple[str, ...]
    by_shape: bool  # the pattern names no particular digit, so a shape decides whether it matches


class Rulebook:
    """The rules of a set of formats."""

    def __init__(self, formats: Sequence[type[Format]]) -> None:
        self.formats = tuple(formats)
        self.entries = [
            Entry(
                index,
                rule,
                tuple(needle.lower().translate(_ZEROS) for needle in rule.needles),
                not re.search(r"\d", _NOT_A_LITERAL_DIGIT.sub("", rule.pattern.pattern)),
            )
            for index, format in enumerate(formats)
            for rule in format.rules()
        ]
        self.entries.sort(key=lambda entry: entry.rule.fallback)
        self._known: dict[tuple[str, str], list[Entry]] = {}

    def candidates(self, line: Line) -> list[Entry]:
        """The rules that may match, fallbacks last."""
        shape = line.text.translate(_ZEROS)
        found = self._known.get((line.kind, shape))
        if found is None:
            lower, found = shape.lower(), []
            for entry in self.entries:
                rule = entry.rule
                if rule.fallback and any(other.by_shape and not other.rule.fallback for other in found):
                    break
                wanted = rule.on == line.kind and any(map(lower.__contains__, entry.needles))
                if wanted and (not entry.by_shape or rule.pattern.search(shape)):
                    found.append(entry)
            if len(self._known) >= CACHED_SHAPES:
                self._known.clear()
            if len(shape) <= CACHED_LENGTH:
                self._known[line.kind, shape] = found
        return found

    def sieve(self) -> str:
        """An RE2 pattern over bytes that finds at least every shape which some rule wants."""
        needles = {needle for entry in self.entries if entry.rule.on == "text" for needle in entry.needles}
        # Frames, erased bars, Rich's records, and codes or no-break spaces that may stand in the middle of a needle.
        needles |= {"%", "it [", "  ", "\x1b", "]<std", *(level.lower() for level in unwrap.LEVELS)}
        if "" in needles:
            return ""
        plain = ["".join(f"\\x{ord(c):02x}" for c in needle) for needle in sorted(needles) if needle.isascii()]
        return "(?i)" + "|".join([*plain, "[\\x80-\\xff]" if len(plain) < len(needles) else "\\xc2\\xa0"])
