"""Puts the attempts that a run's files tell of into one order, and works out which steps each later one abandoned."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import PurePath
from typing import Any, NamedTuple, TypeVar

from hub.store.manifest import Source
from parsers.model.config import from_name
from parsers.model.records import Attempt, Config

UNBOUNDED = 2**62
_MINUTE = 60_000_000
T = TypeVar("T")


class Piece(NamedTuple):
    source: Source
    local: int  # the attempt's index within its source
    attempt: Attempt


@dataclass
class RunAttempt:
    """One start of the job, from all the files that tell of it. Its rows in (floor, cutoff] stand."""

    pieces: list[Piece]
    told: Attempt
    number: int = 0
    config: Config = field(default_factory=dict)
    floor: int = -1
    cutoff: int = UNBOUNDED


def build_timeline(sources: list[Source], facts: Config) -> list[RunAttempt]:
    streams: dict[str, list[RunAttempt]] = {}
    for source in sorted(sources, key=lambda source: (source.born, source.id)):
        for local, told in enumerate(source.attempts):
            if told.is_training or told.last_row is not None or told.loaded is not None or told.config:
                _extend(streams.setdefault(source.stream, []), Piece(source, local, told))
    attempts: list[RunAttempt] = []
    for following in _in_order([streams[key] for key in sorted(streams, key=natural)]):
        if attempts and _same_launch(attempts[-1], following):
            attempts[-1] = _join(attempts[-1].pieces + following.pieces)
        else:
            attempts.append(following)
    while len(attempts) > 1 and attempts[-2].told.finished and _is_only_a_launch(attempts[-1].told):
        attempts.pop()  # a job script goes on to convert or evaluate
    config = from_name(PurePath(sources[0].path).name.removesuffix(".gz").rpartition(".")[0]) if sources else {}
    for number, attempt in enumerate(attempts, 1):
        config = config | attempt.told.config | facts
        attempt.number, attempt.config = number, config
    _mark_abandoned(attempts)
    return attempts


def _is_only_a_launch(told: Attempt) -> bool:
    return not (told.format or told.clues or told.position or told.exit_code) and told.last_row is None


@lru_cache(maxsize=50_000)
def natural(text: str) -> tuple[Any, ...]:
    """A sort key under which `job-9` comes before `job-10`."""
    return tuple(int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d{1,18})", text)))


def _extend(stream: list[RunAttempt], piece: Piece) -> None:
    """A rotated or dated file goes on with the attempt that the file before it left open."""
    before, after = stream[-1].told if stream else None, piece.attempt
    goes_on = before and piece.local == 0 and not after.markers and after.loaded is None
    if before and after.first_step is not None:
        goes_on = goes_on and not before.finished and after.first_step > _or(before.last_step, -1)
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
    if all(attempt.told.start_time is not None for attempt in every):
        return sorted(every, key=lambda attempt: attempt.told.start_time or 0)
    if all(_same_launch(streams[0][0], stream[0]) for stream in streams[1:]):  # a file for each node
        return [stream[index] for index in range(max(map(len, streams))) for stream in streams if index < len(stream)]
    # With no clock, a job comes after those that stood at an earlier step. A file with no step stays by its namesake.
    begins: dict[str, int] = {}
    for stream in streams:
        stem, told = _stem(stream[0]), stream[0].told
        begins[stem] = max(begins.get(stem, -1), _or(told.first_step, _or(told.loaded, -1)))
    return [attempt for stream in sorted(streams, key=lambda s: begins[_stem(s[0])]) for attempt in stream]


def _stem(attempt: RunAttempt) -> str:
    return attempt.pieces[0].source.stream.rpartition(".")[0]


def _same_launch(earlier: RunAttempt, later: RunAttempt) -> bool:
    """Whether two files' attempts are two nodes' views of one."""
    a, b, other = earlier.told, later.told, later.pieces[0].source
    if any(piece.source.stream == other.stream for piece in earlier.pieces):
        return False
    if other.launch is not None:
        return other.launch == earlier.pieces[0].source.launch
    if (a.leads and b.leads) or (other.launches and earlier.pieces[0].source.launches):
        return False
    gap = b.start_time - a.end_time if a.end_time is not None and b.start_time is not None else None
    if any(piece.attempt.exit_code is not None and piece.source.modified < other.born for piece in earlier.pieces):
        return False
    if a.first_step is not None and b.first_step is not None:
        alike = a.level != b.level or a.first_step == b.first_step
        return alike and (
            gap <= 0
            if gap is not None
            else a.level != b.level or a.last_step == b.last_step or a.first_loss == b.first_loss
        )
    if any(_stem(later) == piece.source.stream.rpartition(".")[0] for piece in earlier.pieces):
        return True  # a job's .out and .err
    if a.first_step is not None and (b.loaded or 0) >= a.first_step:
        return False
    ended = a.finished or a.has_failed
    # With no clock, a job of its own would have begun as the leading node did.
    if b.markers and a.markers and ended and (gap is not None or (b.first_step is not None and not a.leads)):
        return gap is not None and gap <= 0
    # A node that prints no steps falls silent once they begin, and the first may take long.
    return gap is None or gap < (2 if a.first_step is not None and b.markers else 60) * _MINUTE


def _or(value: int | None, default: int) -> int:
    return default if value is None else value


def _known(pick: Callable[[list[T]], T], values: Iterable[T | None]) -> T | None:
    found = [value for value in values if value is not None]
    return pick(found) if found else None


def _last(values: list[T]) -> T:
    return values[-1]


def _join(pieces: list[Piece]) -> RunAttempt:
    every = [piece.attempt for piece in pieces]
    level = max(attempt.level for attempt in every)
    numbering = [attempt for attempt in every if attempt.level == level]
    latest = max(numbering, key=lambda attempt: _or(attempt.last_step, -1))
    told = replace(
        max(every, key=lambda attempt: attempt.certainty),
        level=level,
        markers=[marker for attempt in every for marker in attempt.markers],
        leads=any(attempt.leads for attempt in every),
        finished=any(attempt.finished for attempt in every),
        exit_code=_known(_last, (attempt.exit_code for attempt in every)),
        start_time=_known(min, (attempt.start_time for attempt in every)),
        end_time=_known(max, (attempt.end_time for attempt in every)),
        first_step=_known(min, (attempt.first_step for attempt in numbering)),
        first_loss=numbering[0].first_loss,
        last_step=latest.last_step,
        last_step_time=latest.last_step_time,
        silent_nan=latest.silent_nan,
        micro_steps=latest.micro_steps,
        fill=latest.fill,
        last_row=_known(max, (attempt.last_row for attempt in numbering)),
        position=_known(max, (attempt.position for attempt in numbering)),
        loaded=_known(_last, (attempt.loaded for attempt in every)),
        loaded_from=_known(_last, (attempt.loaded_from for attempt in every)),
        checkpoint=_known(max, (attempt.checkpoint for attempt in every)),
        saved_to=_known(_last, (attempt.saved_to for attempt in every)),
        clues=[clue for attempt in every for clue in attempt.clues],
        estimated={column: why for attempt in numbering for column, why in attempt.estimated.items()},
    )
    for name in ("config", "advice", "ranks", "inspection", "culprit"):
        ranked = sorted(every, key=lambda attempt: attempt.level)
        setattr(told, name, {key: value for attempt in ranked for key, value in getattr(attempt, name).items()})
    return RunAttempt(pieces, told)


def _mark_abandoned(attempts: list[RunAttempt]) -> None:
    beginning = _known(min, (attempt.told.first_step for attempt in attempts))
    cutoff = UNBOUNDED
    for attempt in reversed(attempts):
        attempt.cutoff, told = cutoff, attempt.told
        if told.loaded is not None:
            cutoff = min(cutoff, told.loaded)
        if told.first_step is not None:
            afresh = not told.loaded and told.first_step == beginning
            cutoff = min(cutoff, -1 if afresh else told.first_step - 1)
    floor = -1
    for attempt in attempts:
        attempt.floor = floor
        floor = max(floor, min(_or(attempt.told.last_row, -1), attempt.cutoff))
