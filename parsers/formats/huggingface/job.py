"""What a job's settings say about its steps."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

Span = tuple[float, float]
ANY_LENGTH: Span = (0, math.inf)


class Job(NamedTuple):
    """What is known beside the clues. 0 stands for what is not."""

    total: int
    epochs: int
    steps_per_epoch: Span
    resumed: int
    logging_steps: int
    earlier_spacing: int  # in the attempt before


def describe_job(config: Mapping[str, Any], bar_total: int | None, resumed: int, earlier_spacing: int) -> Job:
    known = {key: value for key, value in config.items() if type(value) is int and 0 < value < 1e12}
    total, epochs = known.get("total_steps", 0), known.get("num_epochs", 0)
    low, high = (total / epochs, total / (epochs - 1) if epochs > 1 else math.inf) if total and epochs else ANY_LENGTH
    batches = known.get("steps_per_epoch") or known.get("num_examples", 0) / known.get("global_batch_size", math.inf)
    # Trainers that use an example several times, as GRPO does, take more steps than their banner implies.
    if batches and math.ceil(batches) >= low and math.floor(batches) <= high:
        low, high = math.floor(batches), math.ceil(batches)
    return Job(bar_total or total, epochs, (low, high), resumed, known.get("logging_steps", 0), earlier_spacing)
