"""Splits a block of a log into lines, drops the noise, and converts same-shaped lines column by column.

This holds no parser state, so blocks can be prepared on other threads while the parser works.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from parsers.columnar.shapes import ANY_FORMAT, IDLE_PLAN, SECONDS, Plan, Planner, Verdict, planner
from parsers.columnar.stretches import Column, Stretches, find_stretches
from parsers.engine.rulebook import Rulebook
from parsers.engine.traits import Level
from parsers.model.schema import Array
from parsers.text.cells import Field
from parsers.text.lines import MAX_LINE

_CACHE_SIZED = 1 << 17
_SINGLY, _NOISE = -1, -2  # in place of the index of a plan
_SIEVE_FROM = 400  # shapes; below this, compiling the sieve costs more than it saves


@dataclass
class Block:
    """Whole lines of a log. Line `i` is `data[starts[i]:ends[i]]`; `\\r` ends a line as `\\n` does."""

    data: bytes
    starts: Array
    ends: Array
    newlines: Array  # for each line, and for the end, the number of `\n` before it
    wanted: Array  # the lines that some rule may want
    stretches: Stretches | None = None

    def line(self, index: int) -> bytes:
        return self.data[self.starts[index] : self.ends[index]]


def prepare(data: bytes, rulebook: Rulebook, *, columnar: bool = True) -> Block:
    """`data` must end in a line end. With `columnar` off, every line goes to the rules."""
    raw = np.frombuffer(data, np.uint8)
    shapes, ends = _shapes_and_ends(raw)
    bounds = np.concatenate([[0], ends + 1]).astype(np.int32)
    newlines = np.concatenate([[0], np.cumsum(raw[ends] == 10)])
    block = Block(data, bounds[:-1], ends, newlines, np.flatnonzero(ends > bounds[:-1]))
    if not columnar:
        return block
    lines = pa.Array.from_buffers(pa.binary(), len(ends), [None, pa.py_buffer(bounds), pa.py_buffer(shapes)])
    encoded = lines.dictionary_encode()
    shape_of = encoded.indices.to_numpy()
    plan_of_shape, plans = _judge_shapes(block, shape_of, encoded.dictionary, planner(rulebook))
    plan_of = plan_of_shape[shape_of]
    block.wanted = np.flatnonzero(plan_of != _NOISE)
    if plans:
        plan_of = plan_of[block.wanted]
        starts = block.starts[block.wanted]
        _apply_guards(raw, starts, plan_of, plans)
        try:
            block.stretches = find_stretches(plan_of, plans, _convert(data, starts, plan_of, plans))
        except pa.ArrowInvalid:
            return block  # an impossible date, say: the lines are read singly
    return block


def _shapes_and_ends(raw: Array) -> tuple[Array, Array]:
    """The bytes with every digit turned into 0, and the positions of the line ends."""
    shapes, ends = np.empty_like(raw), [np.empty(0, np.int64)]
    for start in range(0, len(raw), _CACHE_SIZED):
        piece = raw[start : start + _CACHE_SIZED]
        digits = piece - np.uint8(48)
        digits *= (digits < 10).view(np.uint8)
        np.subtract(piece, digits, out=shapes[start : start + _CACHE_SIZED])
        ends.append(np.flatnonzero(piece <= 13) + start)
    controls = np.concatenate(ends)
    return shapes, controls[(raw[controls] == 10) | (raw[controls] == 13)]


def _judge_shapes(block: Block, shape_of: Array, shapes: pa.Array, planner: Planner) -> tuple[Array, list[Plan]]:
    """For each shape the index of its plan, or else _SINGLY or _NOISE."""
    chosen = np.arange(len(shapes))
    if len(shapes) >= _SIEVE_FROM:
        found = pc.or_(pc.match_substring_regex(shapes, planner.sieve), pc.greater(pc.binary_length(shapes), MAX_LINE))
        chosen = np.flatnonzero(found.to_numpy(zero_copy_only=False))
        shapes = shapes.filter(found)
    plan_of = np.full(shape_of.max() + 1, _NOISE, np.int32)
    sample = np.empty(len(plan_of), np.int64)
    sample[shape_of] = np.arange(len(shape_of))
    judged = [
        (index, planner.known.get(shape) or planner.judge(shape, block.line(sample[index])))
        for index, shape in zip(chosen.tolist(), shapes.to_pylist(), strict=True)
    ]
    offered = (plan for _, judgement in judged if isinstance(judgement, tuple) for plan in judgement)
    # The owner is guessed to be a format with step lines in this block. The reader checks the guess.
    likely_owners = {plan.format for plan in offered if not plan.secondary}
    levels = [planner.rulebook.formats[owner].level for owner in likely_owners if owner != ANY_FORMAT]
    plans = [IDLE_PLAN] if min(levels, default=0) > Level.SCRIPT else []
    idle = 0 if plans else _SINGLY
    for index, judgement in judged:
        if isinstance(judgement, tuple):
            plan_of[index] = len(plans)
            plans.append(max(judgement, key=lambda plan: (plan.format in likely_owners, plan.secondary)))
        elif judgement is not Verdict.NOISE:
            plan_of[index] = idle if judgement is Verdict.IDLE else _SINGLY
    return plan_of, plans


def _apply_guards(raw: Array, starts: Array, plan_of: Array, plans: list[Plan]) -> None:
    for index, plan in enumerate(plans):
        if plan.guards:
            lines = np.flatnonzero(plan_of == index)
            places, expected = np.array(plan.guards).T
            plan_of[lines[(raw[starts[lines, None] + places] != expected).any(axis=1)]] = _SINGLY


def _convert(data: bytes, starts: Array, plan_of: Array, plans: list[Plan]) -> list[Column]:
    # Each field's span in each plan. The last row stays empty, and is what _SINGLY finds.
    spans: dict[Field, Array] = {}
    for index, plan in enumerate(plans):
        for field, span in plan.spans.items():
            if (table := spans.get(field)) is None:
                table = spans[field] = np.zeros((len(plans) + 1, 2), np.int32)
            table[index] = span
    with_commas = frozenset().union(*(plan.with_commas for plan in plans))
    selections: dict[bytes, tuple[Array, Array, Array]] = {}
    columns = []
    for field, table in spans.items():
        having = table[:, 1] > 0
        if (key := having.tobytes()) not in selections:
            lines = np.flatnonzero(having[plan_of])
            # A span is two int32. Viewed as one int64, a single addition moves both ends to their line.
            selections[key] = lines, plan_of[lines].astype(np.intp), starts[lines].astype(np.int64) * (1 + (1 << 32))
        lines, its_plans, shifts = selections[key]
        if len(lines):
            bounds = (table.view(np.int64).ravel()[its_plans] + shifts).view(np.int32)
            with np.errstate(all="ignore"):
                columns.append(Column(field, lines, _parse(data, bounds, field, field in with_commas)))
    return columns


def _parse(data: bytes, bounds: Array, field: Field, commas: bool) -> Array:
    kind = pa.timestamp("us") if field.name == SECONDS else pa.float64()
    if _all_alike(data, bounds):
        return np.full(len(bounds) // 2, field.convert(_cast(data, bounds[:2], kind, commas))[0])
    return np.ascontiguousarray(field.convert(_cast(data, bounds, kind, commas)))


def _all_alike(data: bytes, bounds: Array) -> bool:
    """Half of a step line's numbers never change, and comparing short texts is far cheaper than parsing them."""
    length = int(bounds[1] - bounds[0])
    some = bounds.reshape(-1, 2)[:: len(bounds) // 14 + 1].tolist()
    if length > 16 or bounds[0] < 8 or len({data[start:end] for start, end in some}) > 1:
        return False
    starts, words = bounds[::2].astype(np.intp), np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
    for done in range(0, length, 8):
        # Eight bytes are compared as one number. It is read so as to end with the text, and so stays inside the block.
        size = min(length - done, 8)
        found = words[np.minimum(starts + (done + size - 8), len(words) - 1)] >> np.uint64(64 - 8 * size)
        if (found != found[0]).any():
            return False
    return bool((bounds[1::2] - starts == length).all())


def _cast(data: bytes, bounds: Array, kind: pa.DataType, commas: bool) -> Array:
    """Parse the text between each pair of bounds, in place: what lies between the pairs is marked null."""
    count = len(bounds) - 1
    buffers = [pa.py_buffer(part) for part in (b"\x55" * (count // 8 + 1), bounds, data)]
    texts = pa.Array.from_buffers(pa.string(), count, buffers)
    parsed = (pc.replace_substring(texts, ",", "") if commas else texts).cast(kind)
    return np.frombuffer(parsed.buffers()[1], np.float64 if kind == pa.float64() else np.int64, count)[::2]
