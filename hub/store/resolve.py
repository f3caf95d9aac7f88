"""Turns a source's rows into the run's: numbers the attempts, marks the superseded, derives, and merges."""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hub.store.derive import derive, recipe, with_column
from hub.store.timeline import RunAttempt
from parsers.model.schema import ATTEMPT_SHIFT, LEVEL_BITS, LEVEL_SHIFT, Array, make_extra

Spans = list[list[int]]


class Resolver:
    def __init__(self, attempts: list[RunAttempt]) -> None:
        self.attempts = attempts
        self.places = {(piece.source.id, piece.local): attempt for attempt in attempts for piece in attempt.pieces}

    def stamp(self, source: int, spans: Spans) -> str:
        """Changes whenever resolving rows with these spans would give another result."""
        inputs = []
        for local, low, high in spans:
            attempt = self.places[source, local]
            bounds = [min(max(bound, low - 1), high) for bound in (attempt.floor, attempt.cutoff)]
            inputs.append((attempt.number, attempt.record.steps.level, bounds, tuple(recipe(attempt))))
        return hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]

    def extent(self, source: int, spans: Spans) -> tuple[tuple[int, int], tuple[int, int]]:
        """The first and last (attempt, step)."""
        ends = [(self.places[source, local].number, step) for local, *steps in spans for step in steps]
        return min(ends), max(ends)

    def resolve(self, table: pa.Table, source: int) -> pa.Table:
        """Fill the columns that depend on the rest of the run. Every row is kept."""
        locals_, which = _attempts_of(table)
        attempts = [self.places[source, local] for local in locals_]
        number, floor, cutoff = np.array([(a.number, a.floor, a.cutoff) for a in attempts]).T.take(which, axis=1)
        step = table["step"].to_numpy()
        table = with_column(table, "attempt", pa.array(number.astype(np.int32)))
        table = with_column(table, "superseded", pa.array((step <= floor) | (step > cutoff)))
        table = with_column(table, "source", pa.array(np.full(len(table), source, np.int32)))
        return derive(table, [recipe(attempt) for attempt in attempts], which)

    def tidy(self, table: pa.Table) -> pa.Table:
        """One row for each step of each attempt, in order. A table that is so already is returned itself."""
        levels = np.array([0, *(attempt.record.steps.level for attempt in self.attempts)])
        # An engine's rows make way once a trainer is known to number the steps.
        kept = (table["flags"].to_numpy() >> LEVEL_SHIFT & LEVEL_BITS) >= levels[table["attempt"].to_numpy()]
        table = table if kept.all() else table.filter(pa.array(kept))
        attempt, step = table["attempt"].to_numpy(), table["step"].to_numpy()
        if ((np.diff(attempt) > 0) | ((np.diff(attempt) == 0) & (np.diff(step) > 0))).all():
            return table
        order = np.lexsort((step, attempt))
        begins = np.append(True, (np.diff(attempt[order]) != 0) | (np.diff(step[order]) != 0))
        return _merge(table.take(order), begins)


def spans_of(table: pa.Table) -> Spans:
    locals_, which = _attempts_of(table)
    step = table["step"].to_numpy()
    return [[local, int((mine := step[which == index]).min()), int(mine.max())] for index, local in enumerate(locals_)]


def _attempts_of(table: pa.Table) -> tuple[list[int], Array]:
    local = table["flags"].to_numpy() >> ATTEMPT_SHIFT
    if local.min() == local.max():
        return [int(local[0])], np.zeros(len(local), np.intp)
    found, which = np.unique(local, return_inverse=True)
    return found.tolist(), which


def _merge(table: pa.Table, begins: Array) -> pa.Table:
    """Of each run of rows that `begins` marks, every column takes its first value."""
    if begins.all():
        return table
    starts, index = np.flatnonzero(begins), np.arange(len(table))
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name == "extra":
            columns.append(_merge_extra(column.combine_chunks(), np.cumsum(begins) - 1, len(starts)))
        else:
            first = np.minimum.reduceat(np.where(column.is_valid().to_numpy(), index, len(table)), starts)
            columns.append(column.take(pa.array(first, mask=first == len(table))))
    return pa.Table.from_arrays(columns, schema=table.schema)


def _merge_extra(extra: pa.Array, group: Array, length: int) -> pa.Array:
    rows = np.repeat(group, np.diff(extra.offsets.to_numpy()))
    names = pc.dictionary_encode(extra.keys)
    _, first = np.unique(rows * len(names.dictionary) + names.indices.to_numpy(), return_index=True)
    return make_extra(length, rows[first], extra.keys.take(first), extra.items.to_numpy()[first])
