"""Decides, once for each shape of line, whether it is noise, must be read singly, or has numbers at fixed bytes."""

import re
from dataclasses import dataclass
from enum import Enum
from functools import cache

from parsers.engine.rulebook import CACHED_LENGTH, CACHED_SHAPES, Entry, Rulebook
from parsers.engine.rules import Role
from parsers.text import unwrap
from parsers.text.cells import Field, Slot
from parsers.text.lines import INVISIBLE, STAMP_WITHIN, Line, clean
from parsers.text.stamps import last_stamp

SECONDS, FRACTION = "_seconds", "_fraction"  # the two parts of a time stamp
_PLAIN_NUMBER = re.compile(rb"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_PLAIN_STAMP = re.compile(rb"\d{4}-\d\d-\d\d[ T][\d:]{8}")
_DIGIT = re.compile(r"\d")


class Verdict(Enum):
    NOISE = 0
    SINGLY = 1


@dataclass(frozen=True)
class Plan:
    """Where the numbers are in every line of one shape."""

    format: int
    role: Role
    frame: bool
    spans: dict[Field, tuple[int, int]]
    # Digits that are part of a key, as (position, byte): `mtp_1` and `mtp_2` have one shape.
    guards: tuple[tuple[int, int], ...]
    # Lines with equal layouts give the same names to the same rule.
    layout: tuple[object, ...]


class Planner:
    def __init__(self, rulebook: Rulebook) -> None:
        self.rulebook = rulebook
        self.sieve = rulebook.sieve()
        self.known: dict[bytes, Plan | Verdict] = {}

    def judge(self, shape: bytes, sample: bytes) -> Plan | Verdict:
        if len(shape) > CACHED_LENGTH:
            return Verdict.SINGLY
        if len(self.known) >= CACHED_SHAPES:
            self.known.clear()
        verdict = self.known[shape] = self._judge(sample)
        return verdict

    def _judge(self, raw: bytes) -> Plan | Verdict:
        lines = clean(raw)
        if any(unwrap.START.match(line.text) for line in lines):
            return Verdict.SINGLY
        entries = [entry for line in lines for entry in self.rulebook.candidates(line)]
        if not entries:
            return Verdict.NOISE
        alone = len(lines) == len(entries) == 1 and entries[0].by_shape
        return (_plan(raw, lines[0], entries[0]) if alone else None) or Verdict.SINGLY


@cache
def planner(rulebook: Rulebook) -> Planner:
    return Planner(rulebook)


def _plan(raw: bytes, line: Line, entry: Entry) -> Plan | None:
    rule, role = entry.rule, entry.rule.role
    matches = list(rule.pattern.finditer(line.text))
    place = _byte_places(raw, line)
    if role is None or len(matches) != 1 or place is None:
        return None
    slots = rule.slots(line, matches[0]) if rule.slots else []
    shift = len(line.prefix)
    spans: dict[Field, tuple[int, int]] = {}
    guards: list[tuple[int, int]] = []
    for field, start, end, _ in _first_of_each_name(slots):
        span = (place[shift + start], place[shift + end - 1] + 1)
        if not _PLAIN_NUMBER.fullmatch(raw, *span) or (field.name[0] == "_" and not field.steady):
            return None
        spans[field] = span
    for slot in slots:
        places = [place[shift + digit.start()] for digit in _DIGIT.finditer(line.text, *slot.key)]
        guards += [(at, raw[at]) for at in places]
    names = {field.name for field in spans}
    makes_row = role in (Role.STEP, Role.BEFORE)
    if (makes_row and "loss" not in names) or ("step" in names) != (role in (Role.STEP, Role.TICK)):
        return None
    stamp = last_stamp(line.prefix + line.text, shift + matches[0].start())
    if stamp is None and last_stamp(line.prefix + line.text, shift + STAMP_WITHIN):
        return None
    if stamp:
        start = place[stamp.start()]
        # With no step time, the recorder works one out from the stamps of neighbouring rows.
        if role != Role.STEP or "step_time_s" not in names:
            return None
        if not _PLAIN_STAMP.fullmatch(raw, start, start + 19):
            return None
        spans[Field(SECONDS)] = (start, start + 19)
        if stamp[2]:
            spans[Field(FRACTION, 10 ** (6 - len(stamp[2])))] = (place[stamp.start(2)], place[stamp.end(2) - 1] + 1)
    bar = line.frame and (_DIGIT.sub("0", line.frame.label), line.frame.nested)
    return Plan(entry.format, role, bool(bar), spans, tuple(guards), (id(rule), frozenset(names), bar))


def _first_of_each_name(slots: list[Slot]) -> list[Slot]:
    return list({slot.field.name: slot for slot in reversed(slots)}.values())[::-1]


def _byte_places(raw: bytes, line: Line) -> list[int] | range | None:
    """For each character of the line's prefix and text, its position in the raw bytes."""
    if raw.isascii() and raw.startswith((line.prefix + line.text).encode()):
        return range(len(raw))
    try:
        text = raw.decode()
    except UnicodeDecodeError:
        return None
    if not INVISIBLE.sub("", text).startswith(line.prefix + line.text):
        return None
    places = [index for index, byte in enumerate(raw) if byte & 0xC0 != 0x80]
    for hidden in reversed(list(INVISIBLE.finditer(text))):
        del places[hidden.start() : hidden.end()]
    return places
