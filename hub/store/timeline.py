"""Puts the attempts that a run's files tell of into one order, and works out which steps each later one abandoned."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import PurePath
from typing import Any, NamedTuple, TypeVar

from hub.store.manifest import Source
from parsers.model.config import from_name
from parsers.model.records import STAGE, AttemptRecord, Config, Details, End, Start

UNBOUNDED = 2**62
_MINUTE = 60_000_000
T = TypeVar("T")


class Piece(NamedTuple):
    source: Source
    local: int  # the attempt's index within its source
    record: AttemptRecord


@dataclass
class RunAttempt:
    """One start of the job, from all the files that tell of it. Its rows in (floor, cutoff] stand."""

    pieces: list[Piece]
    record: AttemptRecord
    number: int = 0
    config: Config = field(default_factory=dict)
    floor: int = -1
    cutoff: int = UNBOUNDED
    stage: int = 1  # pretraining and then fine-tuning in one log are two
    redone_after: int = UNBOUNDED  # later steps were run again; `cutoff` also hides all of an earlier stage


def build_timeline(sources: list[Source], facts: Config) -> list[RunAttempt]:
    streams: dict[str, list[RunAttempt]] = {}
    for source in sorted(sources, key=lambda source: (source.born, source.id)):
        for local, record in enumerate(source.attempts):
            if (
                record.is_training
                or record.steps.last_row is not None
                or record.start.loaded is not None
                or record.config
            ):
                _extend(streams.setdefault(source.stream, []), Piece(source, local, record))
    attempts: list[RunAttempt] = []
    for following in _in_order([streams[key] for key in sorted(streams, key=natural)]):
        if attempts and _same_launch(attempts[-1], following):
            attempts[-1] = _join(attempts[-1].pieces + following.pieces)
        else:
            attempts.append(following)
    while len(attempts) > 1 and attempts[-2].record.end.finished and _is_only_a_launch(attempts[-1].record):
        attempts.pop()  # a job script goes on to convert or evaluate
    config = from_name(PurePath(sources[0].path).name.removesuffix(".gz").rpartition(".")[0]) if sources else {}
    for number, attempt in enumerate(attempts, 1):
        if number > 1:
            before = attempts[number - 2]
            attempt.stage = before.stage + _begins_stage(before, attempt.record)
            config = {
                key: value for key, value in config.items() if key != "total_steps" or attempt.stage == before.stage
            }
        config = config | attempt.record.config | facts
        attempt.number, attempt.config = number, config
    _mark_abandoned(attempts)
    return attempts


def _begins_stage(before: RunAttempt, record: AttemptRecord) -> bool:
    """Whether the count starts over for other work: a reader says so, or a total was reached and another follows."""
    steps, total = before.record.steps, before.config.get("total_steps")
    if steps.last is None or steps.first is None or record.steps.first is None or record.start.loaded:
        return False
    is_over = before.record.end.finished or (isinstance(total, int) and steps.last >= total - 1)
    is_other = record.config.get("total_steps", total) != total or record.steps.format != steps.format
    return STAGE in record.start.markers or (is_over and is_other and record.steps.first <= steps.last)


def _is_only_a_launch(record: AttemptRecord) -> bool:
    return (
        not (record.steps.format or record.end.clues or record.steps.position or record.end.exit_code)
        and record.steps.last_row is None
    )


@lru_cache(maxsize=50_000)
def natural(text: str) -> tuple[Any, ...]:
    """A sort key under which `job-9` comes before `job-10`."""
    return tuple(int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d{1,18})", text)))


def _extend(stream: list[RunAttempt], piece: Piece) -> None:
    """A rotated or dated file goes on with the attempt that the file before it left open."""
    before, after = stream[-1].record if stream else None, piece.record
    goes_on = before and piece.local == 0 and not after.start.markers and after.start.loaded is None
    if before and after.steps.first is not None:
        goes_on = goes_on and not before.end.finished and after.steps.first > _or(before.steps.last, -1)
    if goes_on and piece.source.launch == stream[-1].pieces[0].source.launch:
        stream[-1] = _join([*stream[-1].pieces, piece])
    else:
        stream.append(RunAttempt([piece], after))


def _in_order(streams: list[list[RunAttempt]]) -> list[RunAttempt]:
    every = [attempt for stream in streams for attempt in stream]
    if len(streams) < 2:
        return every
    if all(attempt.pieces[0].source.launch is not None for attempt in every):
        return sorted(every, key=lambda attempt: attempt.pieces[0].source.launch or 0)
    if all(attempt.pieces[0].source.launches for attempt in every):  # we saw each of them start
        return sorted(every, key=lambda attempt: attempt.pieces[0].source.id)
    if all(attempt.record.start.time is not None for attempt in every):
        return sorted(every, key=lambda attempt: attempt.record.start.time or 0)
    if all(_same_launch(streams[0][0], stream[0]) for stream in streams[1:]):  # a file for each node
        return [stream[index] for index in range(max(map(len, streams))) for stream in streams if index < len(stream)]
    # With no clock, a job comes after those that stood at an earlier step. A file with no step stays by its namesake.
    begins: dict[str, int] = {}
    for stream in streams:
        stem, record = _stem(stream[0]), stream[0].record
        begins[stem] = max(begins.get(stem, -1), _or(record.steps.first, _or(record.start.loaded, -1)))
    return [attempt for stream in sorted(streams, key=lambda s: begins[_stem(s[0])]) for attempt in stream]


def _stem(attempt: RunAttempt) -> str:
    return attempt.pieces[0].source.stream.rpartition(".")[0]


def _same_launch(earlier: RunAttempt, later: RunAttempt) -> bool:
    """Whether two files' attempts are two nodes' views of one."""
    a, b, other = earlier.record, later.record, later.pieces[0].source
    if any(piece.source.stream == other.stream for piece in earlier.pieces):
        return False
    if other.launch is not None:
        return other.launch == earlier.pieces[0].source.launch
    if (a.start.leads and b.start.leads) or (other.launches and earlier.pieces[0].source.launches):
        return False
    gap = b.start.time - a.end.time if a.end.time is not None and b.start.time is not None else None
    if any(piece.record.end.exit_code is not None and piece.source.modified < other.born for piece in earlier.pieces):
        return False
    if a.steps.first is not None and b.steps.first is not None:
        alike = a.steps.level != b.steps.level or a.steps.first == b.steps.first
        return alike and (
            gap <= 0
            if gap is not None
            else a.steps.level != b.steps.level
            or a.steps.last == b.steps.last
            or a.steps.first_loss == b.steps.first_loss
        )
    if any(_stem(later) == piece.source.stream.rpartition(".")[0] for piece in earlier.pieces):
        return True  # a job's .out and .err
    if a.steps.first is not None and (b.start.loaded or 0) >= a.steps.first:
        return False
    ended = a.end.finished or a.end.failed
    # Both announce a launch and the earlier has ended: they are one only if their clocks overlap. With no clock, a
    # later file that has the steps may still be the last rank's, if the earlier one is rank 0's.
    if (
        b.start.markers
        and a.start.markers
        and ended
        and (gap is not None or (b.steps.first is not None and not a.start.leads))
    ):
        return gap is not None and gap <= 0
    # A node that prints no steps says nothing after start-up, so a long gap before the other's first line is normal.
    return gap is None or gap < (2 if a.steps.first is not None and b.start.markers else 60) * _MINUTE


def _or(value: int | None, default: int) -> int:
    return default if value is None else value


def _known(pick: Callable[[list[T]], T], values: Iterable[T | None]) -> T | None:
    found = [value for value in values if value is not None]
    return pick(found) if found else None


def _last(values: list[T]) -> T:
    return values[-1]


def _merged(tables: Iterable[dict[str, T]]) -> dict[str, T]:
    return {key: value for table in tables for key, value in table.items()}


def _join(pieces: list[Piece]) -> RunAttempt:
    records = [piece.record for piece in pieces]
    surest = max(records, key=lambda record: record.steps.certainty)
    level = max(record.steps.level for record in records)
    numbering = [record for record in records if record.steps.level == level]
    latest = max(numbering, key=lambda record: _or(record.steps.last, -1))
    # Where files disagree, the one with the highest level is merged last, and stands.
    ranked = sorted(records, key=lambda record: record.steps.level)
    starts, ends = [record.start for record in records], [record.end for record in records]
    start = Start(
        surest.start.line,
        surest.start.offset,
        time=_known(min, (start.time for start in starts)),
        markers=tuple(marker for start in starts for marker in start.markers),
        leads=any(start.leads for start in starts),
        loaded=_known(_last, (start.loaded for start in starts)),
        loaded_from=_known(_last, (start.loaded_from for start in starts)),
    )
    steps = replace(
        latest.steps,
        format=surest.steps.format,
        certainty=surest.steps.certainty,
        first=_known(min, (record.steps.first for record in numbering)),
        first_loss=numbering[0].steps.first_loss,
        last_row=_known(max, (record.steps.last_row for record in numbering)),
        position=_known(max, (record.steps.position for record in numbering)),
        estimated=_merged(record.steps.estimated for record in numbering),
    )
    end = End(
        time=_known(max, (end.time for end in ends)),
        finished=any(end.finished for end in ends),
        exit_code=_known(_last, (end.exit_code for end in ends)),
        checkpoint=_known(max, (end.checkpoint for end in ends)),
        saved_to=_known(_last, (end.saved_to for end in ends)),
        clues=tuple(clue for end in ends for clue in end.clues),
        silent_nan=latest.end.silent_nan,
        culprit=_merged(record.end.culprit for record in ranked),
    )
    details = Details(
        _merged(record.details.advice for record in ranked),
        _merged(record.details.ranks for record in ranked),
        _merged(record.details.inspection for record in ranked),
        surest.details.document,
    )
    return RunAttempt(pieces, AttemptRecord(start, steps, end, _merged(record.config for record in ranked), details))


def _mark_abandoned(attempts: list[RunAttempt]) -> None:
    beginning = _known(min, (attempt.record.steps.first for attempt in attempts))
    cutoff, stage = UNBOUNDED, None
    for attempt in reversed(attempts):
        cutoff, stage = cutoff if attempt.stage == stage else UNBOUNDED, attempt.stage
        attempt.redone_after, record = cutoff, attempt.record
        attempt.cutoff = cutoff if stage == attempts[-1].stage else -1  # a run has one row for each step
        if record.start.loaded is not None:
            cutoff = min(cutoff, record.start.loaded)
        if record.steps.first is not None:
            afresh = not record.start.loaded and record.steps.first == beginning
            cutoff = min(cutoff, -1 if afresh else record.steps.first - 1)
    floor = -1
    for attempt in attempts:
        attempt.floor = floor
        floor = max(floor, min(_or(attempt.record.steps.last_row, -1), attempt.cutoff))
