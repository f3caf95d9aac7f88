"""A run's training losses as they were, rather than as they were printed."""

import numpy as np

from hub.analysis.columns import Columns
from hub.store.reader import Run


def true_losses(run: Run) -> Columns:
    """`step`, `attempt` and `loss` of the standing rows that have a loss, so NaN here means NaN.

    It is also NaN where the log hides that: with a 0 beside a grad norm that is not finite, or by printing no loss.
    `row` is the place among all the run's rows.
    """
    table = run.rows(["step", "attempt", "superseded", "flags", "loss", "grad_norm"], superseded=True)
    rows = Columns.of(table)
    is_hidden = (rows["loss"] == 0) & table["grad_norm"].is_valid().to_numpy() & ~np.isfinite(rows["grad_norm"])
    for attempt in run.attempts:
        if (nan := attempt.record.end.silent_nan) and nan.role == "root" and nan.step is not None:
            is_hidden |= (rows["attempt"] == attempt.number) & (rows["step"] >= nan.step)
    rows.columns |= {"loss": np.where(is_hidden, np.nan, rows["loss"]), "row": np.arange(len(rows))}
    return rows.where((table["loss"].is_valid().to_numpy() | is_hidden) & ~rows["superseded"]).training()
