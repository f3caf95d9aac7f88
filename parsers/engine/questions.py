"""What a format can ask about the attempt that is being read."""

from collections.abc import Mapping, Sequence
from typing import Any

from parsers.engine.attempt import Checkpoint
from parsers.engine.ledger import Ledger
from parsers.engine.traits import Traits
from parsers.model.records import Clue
from parsers.model.schema import Values
from parsers.text.lines import Line


class Questions:
    _ledger: Ledger
    format: Traits  # the format whose rule is running

    @property
    def config(self) -> Mapping[str, Any]:
        return self._ledger.attempt.config

    @property
    def row(self) -> Mapping[str, float]:
        """The latest row; empty if there is none."""
        return self._ledger.attempt.rows.open or {}

    @property
    def first_step(self) -> int | None:
        return self._ledger.attempt.count.first

    @property
    def last_step(self) -> int | None:
        return self._ledger.attempt.count.last

    @property
    def position(self) -> int | None:
        """The step that the job has reached, by its rows or its bar."""
        return self._ledger.attempt.count.position

    @property
    def loaded_step(self) -> int | None:
        return self._ledger.attempt.checkpoints.loaded

    @property
    def unfinished_save(self) -> Checkpoint | None:
        return self._ledger.attempt.checkpoints.unfinished_save

    @property
    def numbered_by(self) -> str:
        """The name of the format whose steps make the rows; empty before any."""
        return self._ledger.attempt.owner.numbered_by

    @property
    def numbering_level(self) -> int:
        return self._ledger.attempt.owner.level

    @property
    def clues(self) -> Sequence[Clue]:
        return self._ledger.attempt.suspects.clues

    @property
    def has_begun(self) -> bool:
        return self.last_step is not None or self._ledger.attempt.count.held_back

    @property
    def has_failed(self) -> bool:
        return self._ledger.attempt.suspects.has_failed

    @property
    def has_finished(self) -> bool:
        return self._ledger.attempt.finished

    @property
    def has_loaded(self) -> bool:
        return any(key.kind == "checkpoint_loaded" for key in self._ledger.attempt.recent_events)

    @property
    def is_resuming(self) -> bool:
        """Whether a checkpoint was loaded after the latest step."""
        return self._ledger.attempt.checkpoints.late_load is not None

    def would_restart(self, line: Line, step: int, values: Values) -> bool:
        """Whether `step` would begin a new attempt for this."""
        behind = self.last_step is not None and step <= self.last_step
        return behind and self._ledger.attempt.is_restart(line, step, values, every_rank=self.format.every_rank)

    @property
    def has_gone_nan(self) -> bool:
        return self._ledger.attempt.nan.since is not None
