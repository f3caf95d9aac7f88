"""One number for a run's metric, and which way is better. Only the rows that stand count."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from hub.store.derive import extra_values, numbers
from hub.store.reader import Run
from parsers.model.schema import METRICS

# Whether lower is better, by the words of a name. The first pattern that matches decides.
_DIRECTIONS = (
    (False, r"loss scale|per (?:s|sec|second)|throughput|speed|[mh]fu|tflops|tps"),
    (
        True,
        r"\w*loss(?:es)?|ppl|perplexity|nll|bpb|bpc|ce|kl|err(?:ors?)?|wer|cer|mae|r?mse|fid|(?:grad )?norm"
        r"|\w*time|timer|timing|latency|duration|elapsed|m?s$|mem(?:ory)?|gib|to target|skipped|nan|overflows?",
    ),
)
_EVALUATION = re.compile(r"\b(?:eval|evaluation|val|valid|validation|test|dev)\b")


@dataclass(frozen=True)
class Score:
    last: float  # may be NaN
    best: float | None  # None if no value is finite
    best_step: int | None


def _words(metric: str) -> str:
    return " ".join(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", metric).lower()))


@lru_cache(maxsize=4096)
def lower_is_better(metric: str) -> bool:
    """False for rewards, accuracies and scores, and for any name that says nothing."""
    words = _words(metric)
    return next((lower for lower, pattern in _DIRECTIONS if re.search(rf"\b(?:{pattern})\b", words)), False)


def is_evaluation(metric: str) -> bool:
    return bool(_EVALUATION.search(_words(metric)))


def score(run: Run, metric: str) -> Score | None:
    """None if the run has no value of it. It reads one column, a file at a time, and keeps nothing."""
    is_column = metric in METRICS
    if not is_column and not any(metric in source.metrics for source in run.manifest.sources):
        return None
    nan = run.attempts[-1].record.end.silent_nan if metric == "loss" and run.attempts else None
    sign, last, bests = 1 if lower_is_better(metric) else -1, None, []
    for table in run.batches(["step", metric if is_column else "extra"]):
        column = table[metric] if is_column else extra_values(table, metric)
        if column.null_count == len(column):
            continue
        last, values = float(column.drop_null()[-1].as_py()), numbers(column)
        # A loss of 0 that hides a NaN is nobody's best.
        ranked = np.where(np.isfinite(values) & ((values != 0) | (not nan)), sign * values, np.inf)
        if np.isfinite(ranked[at := int(ranked.argmin())]):
            bests.append((float(ranked[at]), table["step"][at].as_py()))
    if nan and nan.role == "root":
        last = math.nan
    if last is None:
        return None
    return Score(last, sign * min(bests)[0], min(bests)[1]) if bests else Score(last, None, None)


def figure_from(found: Score | None, metric: str) -> float | None:
    """The best value of an evaluation's metric, and the last of any other."""
    if found is None:
        return None
    return found.best if is_evaluation(metric) and found.best is not None else found.last
