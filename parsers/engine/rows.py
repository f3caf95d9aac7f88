"""Joins the lines of a step into one row."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from parsers.model.schema import ARRIVAL, Row, Values

FROM_STAMPS = "taken from the time between step lines"
_SECOND = 1_000_000


class Stamped(NamedTuple):
    step: int
    time: int | None


def time_between_stamps(time: Any, earlier: Any, steps: Any) -> tuple[Any, Any]:
    """Seconds a step, and whether that is exact enough to keep. Takes numbers or arrays of them."""
    gap = time - earlier
    # A clock of whole seconds says too little about a short interval.
    return gap / 1e6 / steps, (gap >= 10 * _SECOND) | ((gap > 0) & (time % _SECOND != 0))


@dataclass
class Rows:
    open: Row | None = None  # later lines may still add to it
    previous: Stamped | None = None  # the training row before it
    upcoming: Values = field(default_factory=dict)  # for the next row
    # An engine's values wait here for the trainer's row of the same step.
    engine: Values = field(default_factory=dict)
    engine_line: int = 0

    def is_open(self, step: float) -> bool:
        return self.open is not None and self.open["step"] == step

    def hold_engine_values(self, line: int, step: int, values: Values) -> None:
        held = self.engine if self.engine.get("step") == step else {}
        self.engine, self.engine_line = values | held | {"step": step}, line

    def take_engine_values(self, line: int, step: int, *, micro_batches: bool) -> Values:
        """A trainer that counts micro-batches shares no numbers with its engine, so there nearness decides."""
        if not self.engine or not (
            self.engine["step"] == step or (micro_batches and 0 <= line - self.engine_line <= 3)
        ):
            return {}
        taken, self.engine = self.engine, {}
        return taken

    def add_step_time(self, row: Row, *, knows_batch: bool) -> bool:
        """Note a finished training row. True if its step time had to come from the stamps."""
        before = self.previous
        now = self.previous = Stamped(row["step"], None if row["flags"] & ARRIVAL else row.get("timestamp"))
        derivable = "step_time_s" in row or (knows_batch and "samples_per_s" in row)
        if derivable or not (before and before.time and now.time and now.step > before.step):
            return False
        seconds, exact = time_between_stamps(now.time, before.time, now.step - before.step)
        if exact:
            row["step_time_s"] = seconds
        return bool(exact)
