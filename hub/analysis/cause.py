"""Chooses, among an attempt's clues, the one to blame: by role first, then by order."""

from dataclasses import dataclass

from hub.store.timeline import Piece, RunAttempt
from hub.words import spell
from parsers.model.records import Clue

# An unexplained traceback says less than a known root, and more than a fallback.
_RANKING = ("root", "exception", "fallback", "echo")
_SAME_STORY_AS_NAN = ("nan", "loss_scale_minimum")
_LATER_S = 120


@dataclass(frozen=True)
class Cause:
    kind: str
    message: str
    remedy: str
    rank: int | None = None
    host: str | None = None
    line: int | None = None
    step: int | None = None
    source: int | None = None
    offset: int | None = None
    path: str | None = None
    ranks: int = 0  # how many reported the same


def cause_of(attempt: RunAttempt) -> Cause | None:
    """None for an attempt that did not fail."""
    exit_code = attempt.told.exit_code
    clues = (
        []
        if exit_code == 0
        else [
            (piece, clue)
            for piece in attempt.pieces
            for clue in piece.attempt.clues
            if not _outlived(attempt, piece, clue)
        ]
    )
    if len(attempt.pieces) > 1 and all(clue.time for _, clue in clues):
        clues.sort(key=lambda pair: pair[1].time or 0)
    found = _to_blame(clues, attempt.told.finished)
    nan = attempt.told.silent_nan
    if nan and nan.role == "root" and not (found and found[1].kind in _SAME_STORY_AS_NAN):
        found = next(piece for piece in attempt.pieces if piece.attempt.silent_nan is nan), nan
    if found:
        return _describe(attempt, *found)
    if exit_code:
        kind = {-9: "sigkill", -11: "native_crash"}.get(exit_code, "signal" if exit_code < 0 else "unknown")
        ended = f"was ended by signal {-exit_code}" if exit_code < 0 else f"exited with code {exit_code}"
        log = spell.short_path(attempt.pieces[-1].source.path)
        remedy = f"No known error was printed: read the end of {log}, then the scheduler's record and dmesg."
        return Cause(kind, f"The command {ended}", remedy, step=attempt.told.position)
    return None


def _outlived(attempt: RunAttempt, piece: Piece, clue: Clue) -> bool:
    """Whether another file shows steps after this clue."""
    for other in attempt.pieces:
        told = other.attempt
        if other is piece or told.last_step is None:
            continue
        if other.source.stream == piece.source.stream:
            later = (other.source.born, other.source.id) > (piece.source.born, piece.source.id)
        elif clue.time and told.last_step_time:
            later = told.last_step_time > clue.time + _LATER_S * 1e6
        else:
            later = told.finished or (other.source.stepped or 0) > piece.source.modified + _LATER_S
        if later:
            return True
    return False


def _to_blame(clues: list[tuple[Piece, Clue]], finished: bool) -> tuple[Piece, Clue] | None:
    fresh = [pair for pair in clues if not pair[1].survived]
    if finished and len(fresh) == len(clues):  # what tears down or cancels a finished job does not undo it
        fresh = [pair for pair in fresh if pair[1].role != "echo" and pair[1].kind != "signal"]
    if not fresh:
        return None
    # What breaks while a job is being stopped is not why it stopped.
    signal = next((index for index, (_, clue) in enumerate(fresh) if clue.kind == "signal"), len(fresh))
    fresh = [pair for index, pair in enumerate(fresh) if index <= signal or pair[1].role != "exception"]
    best = min(fresh, key=_rank)
    if best[1].role == "echo":
        # Another rank's last step line may have been printed after the error that ended the job.
        return min(clues, key=_rank)
    return best


def _rank(pair: tuple[Piece, Clue]) -> tuple[int, bool]:
    """Among fallbacks, an exception is what a rank raises on losing the others."""
    return _RANKING.index(pair[1].role), pair[1].kind == "exception"


def _describe(attempt: RunAttempt, piece: Piece, clue: Clue) -> Cause:
    rank, host, remedy = None, clue.host, clue.remedy
    if clue.blames and clue.role != "echo":
        culprit = piece.attempt.culprit or attempt.told.culprit
        named = culprit.get("rank") if isinstance(culprit.get("rank"), int) else None
        named = named if host in (None, culprit.get("host")) else None
        rank = clue.rank if clue.rank is not None else named
        host = host or (culprit.get("host") if rank == named else None)
    ranks = {rank for other in attempt.told.clues if other.kind == clue.kind for rank in other.ranks}
    world = attempt.config.get("world_size")
    if clue.kind == "collective_timeout" and isinstance(world, int) and 0 < world - len(ranks) <= min(8, len(ranks)):
        remedy += f" Silent here: rank {', '.join(str(rank) for rank in range(world) if rank not in ranks)}."
    return Cause(
        "unknown" if clue.role == "echo" else clue.kind,
        clue.message,
        remedy,
        rank,
        None if clue.role == "echo" else host,
        clue.line,
        clue.step,
        piece.source.id,
        clue.offset,
        piece.source.path,
        len(ranks),
    )
