"""`log.attempt` and `log.progress`: the attempt's state under flat names, which released plug-ins read and write."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from parsers.engine.attempt import AttemptState, Checkpoint

_ATTEMPT = {
    **{name: name for name in ("line", "offset", "markers", "leads", "finished", "exit_code", "config")},
    **{name: f"count.{name}" for name in ("first_loss", "last_row", "position", "fill", "estimated")},
    **{name: f"checkpoints.{name}" for name in ("loaded", "loaded_from", "saved_to")},
    **{name: f"suspects.{name}" for name in ("clues", "culprit", "has_failed")},
    **{name: f"details.{name}" for name in ("advice", "ranks", "inspection", "document")},
    "format": "owner.recognised",
    "certainty": "owner.certainty",
    "level": "owner.level",
    "start_time": "clock.start",
    "end_time": "clock.end",
    "first_step": "count.first",
    "last_step": "count.last",
    "last_step_time": "count.last_time",
    "micro_steps": "count.micro_batches",
    "checkpoint": "checkpoints.saved",
    "silent_nan": "nan.since",
}
_PROGRESS = {
    **{name: f"rows.{name}" for name in ("previous", "upcoming", "engine", "engine_line")},
    "row": "rows.open",
    "numbered_by": "owner.numbered_by",
    "speaker": "owner.speaker",
    "overflowed": "nan.overflowed",
    "zero_losses": "nan.zero_losses",
    "silence": "clock.silence",
    "begun": "count.held_back",
    "saving": "checkpoints.unfinished_save",
    "load": "checkpoints.late_load",
    "recent": "recent_events",
}
PATHS = {"attempt": _ATTEMPT, "progress": _PROGRESS}


class FlatView:
    _state: AttemptState
    _paths: Mapping[str, str]

    def __init__(self, state: AttemptState, paths: Mapping[str, str]) -> None:
        vars(self).update(_state=state, _paths=paths)

    def __getattr__(self, name: str) -> Any:
        if name in self._paths:
            value = attrgetter(self._paths[name])(self._state)
            return value._asdict() if isinstance(value, Checkpoint) else value
        return getattr(self._state.record(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        part, _, own_name = self._paths[name].rpartition(".")
        # `object` gets past the frozen parts.
        object.__setattr__(getattr(self._state, part) if part else self._state, own_name, value)
