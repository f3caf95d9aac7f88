"""Tells a step that went NaN, shown or hidden, from an overflow."""

import math

from parsers.model.records import Attempt, Clue
from parsers.model.schema import Values
from parsers.text.lines import Line

_REMEDY = "Stop the job and rewind to a checkpoint before this step; try bf16 or a lower lr, and check the data."


def has_bad_norm(row: Values) -> bool:
    return not math.isfinite(row.get("grad_norm", 0))


def note_nan(attempt: Attempt, line: Line, row: Values, *, hidden: bool, overflowed: bool, zeros: int) -> bool:
    """Whether the row is a NaN event. A NaN loss stays the attempt's `silent_nan` until a healthy one follows.

    `zeros` counts the rows running, up to this one, whose loss of 0 stood beside a bad grad norm.
    """
    loss, step = row.get("loss"), int(row["step"])
    bad_loss = hidden or (loss is not None and (math.isnan(loss) or (math.isinf(loss) and not overflowed)))
    if bad_loss or zeros:
        message = f"The loss is NaN from step {step}" + ("" if loss and bad_loss else ", though the log hides it")
        attempt.silent_nan = attempt.silent_nan or Clue(
            "nan", "root", message, _REMEDY, line.number, line.offset, step, blames=False
        )
        attempt.silent_nan.role = "root" if bad_loss or zeros > 1 else "echo"
        return True
    if loss and math.isfinite(loss):
        attempt.silent_nan = None
    # While fp16's loss scale comes down from its start, steps are skipped and the lr stays 0.
    return has_bad_norm(row) and not overflowed and row.get("lr") != 0
