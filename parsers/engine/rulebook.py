"""Finds the rules for a line. Lines that differ only in their digits share a shape, which is looked at once."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from parsers.engine.format import Format
from parsers.engine.patterns import words_with_digits
from parsers.engine.rules import Rule
from parsers.model.reader import FormatUse
from parsers.text import unwrap
from parsers.text.lines import Line

ZEROS = str.maketrans("123456789", "000000000")
CACHED_SHAPES, CACHED_LENGTH = 20_000, 2000


class Entry(NamedTuple):
    format: int  # an index into the rulebook's formats
    rule: Rule
    needles: tuple[str, ...]
    digit_words: tuple[str, ...] | None  # see `words_with_digits`; where it is empty, a shape decides what matches


class Rulebook:
    """The rules of a set of formats. They are tried in the formats' order, and the fallbacks after all others."""

    def __init__(
        self,
        formats: Sequence[type[Format]],
        uses: Mapping[type[Format], FormatUse] | None = None,
        declined: frozenset[str] = frozenset(),
    ) -> None:
        """`uses` says how a source remembers each format; those that no command can lack have no entry."""
        self.formats, self.uses, self.declined = tuple(formats), dict(uses or {}), declined
        self.entries = [
            Entry(
                index,
                rule,
                tuple(needle.lower().translate(ZEROS) for needle in rule.needles),
                words_with_digits(rule.source) if isinstance(rule.source, str) else None,
            )
            for index, format in enumerate(formats)
            for rule in format.rules()
        ]
        self.entries.sort(key=lambda entry: (1, -formats[entry.format].level) if entry.rule.fallback else (0, 0))
        self._known: dict[tuple[str, str], list[Entry]] = {}

    def is_built_in(self, format: int) -> bool:
        use = self.uses.get(self.formats[format])
        return use is None or use.kind == "built in"

    def candidates(self, line: Line) -> list[Entry]:
        """The rules that may match, in the order in which to try them."""
        shape = line.text.translate(ZEROS)
        found = self._known.get((line.kind, shape))
        if found is None:
            holds = shape.lower().__contains__
            found = [
                entry
                for entry in self.entries
                if entry.rule.on == line.kind
                and any(map(holds, entry.needles))
                and (entry.digit_words != () or entry.rule.pattern.search(shape) or self._may_miss(entry))
            ]
            if len(self._known) >= CACHED_SHAPES:
                self._known.clear()
            if len(shape) <= CACHED_LENGTH:
                self._known[line.kind, shape] = found
        return found

    def _may_miss(self, entry: Entry) -> bool:
        """A line that a user's step pattern nearly matches must be seen, so that it can be counted."""
        return entry.rule.declared == "step" and not self.is_built_in(entry.format) and all(entry.needles)

    def sieve(self) -> str:
        """An RE2 pattern over bytes that finds at least every shape which some rule wants."""
        needles = {needle for entry in self.entries if entry.rule.on == "text" for needle in entry.needles}
        # Frames, erased bars, Rich's records, and codes or no-break spaces that may stand in the middle of a needle.
        needles |= {"%", "it [", "  ", "\x1b", "]<std", *(level.lower() for level in unwrap.LEVELS)}
        if "" in needles:
            return ""
        plain = ["".join(f"\\x{ord(c):02x}" for c in needle) for needle in sorted(needles) if needle.isascii()]
        return "(?i)" + "|".join([*plain, "[\\x80-\\xff]" if len(plain) < len(needles) else "\\xc2\\xa0"])


def overlaps(span: tuple[int, int], others: Sequence[tuple[int, int]]) -> bool:
    return any(start < span[1] and span[0] < end for start, end in others)
