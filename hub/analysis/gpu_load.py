"""What each GPU holds, as far as the log says."""

from dataclasses import dataclass
from typing import Any

import pyarrow.compute as pc

from hub.store.derive import extra_values
from hub.store.reader import Run
from hub.store.timeline import natural
from hub.words import spell

_ZERO = {
    1: "ZeRO 1 splits the optimizer state",
    2: "ZeRO 2 splits the optimizer state and gradients",
}
_MODEL_PARALLEL = ("tensor_model_parallel_size", "pipeline_model_parallel_size", "model_parallel_size")
_PEAKS = ("memory/max_allocated_gib", "memory/max_reserved_gib", "memory/used_gib")


@dataclass
class Load:
    ranks: list[dict[str, Any]]
    peak_memory_gib: float | None  # allocated, or reserved where that is all the log gives
    notes: list[str]


def gpu_load(run: Run) -> Load:
    told = next((attempt.told for attempt in reversed(run.attempts) if attempt.told.ranks), None)
    ranks = [{"rank": rank} | told.ranks[rank] for rank in sorted(told.ranks, key=natural)] if told else []
    ranks = [rank for rank in ranks if any(value for key, value in rank.items() if key != "rank")]
    if any("stage" in rank for rank in ranks):  # the pipeline engine has said the same by rank
        ranks = [rank for rank in ranks if str(rank["rank"]).isdecimal()]
    return Load(ranks, _peak(run, ranks), _notes(run.config, ranks))


def _peak(run: Run, ranks: list[dict[str, Any]]) -> float | None:
    for name in _PEAKS:
        found = [rank[name] for rank in ranks if name in rank]
        if name in run.extra_metrics:
            found.append(pc.max(extra_values(run.rows(["extra"], last=2000), name)).as_py() or 0)
        if peak := max(found, default=0):
            return float(peak)
    return None


def _notes(config: dict[str, Any], ranks: list[dict[str, Any]]) -> list[str]:
    def setting(key: str) -> float | None:
        return value if isinstance(value := config.get(key), int | float) and value > 0 else None

    stage, world = setting("zero_optimization_stage") or setting("zero_stage"), setting("world_size")
    total, trainable = setting("parameters"), setting("trainable_parameters")
    shards = {rank["parameters"] for rank in ranks if "parameters" in rank}
    split_otherwise = any((setting(key) or 1) > 1 for key in _MODEL_PARALLEL) or any(
        shard < 0.9 * (total or 0) for shard in shards
    )
    shares = [rank["zero_partition"] for rank in ranks if "zero_partition" in rank]
    notes = []
    if stage == 3:
        model, note = total or setting("zero3_parameters"), "ZeRO 3 splits the weights, gradients and optimizer state"
        if model and world and not split_otherwise:
            note += f": about {spell.count(model / world)} parameters on each of {world:g} GPUs"
        notes.append(f"{note}.")
    elif stage or shares:
        note = (
            _ZERO.get(int(stage or 0), "ZeRO 1 and 2 split the optimizer state, and 2 the gradients")
            + ", not the weights"
        )
        if total and not split_otherwise:
            note += f": every GPU holds all {spell.count(total)} parameters ({total * 2 / 1e9:.3g} GB in 16 bits)"
        notes.append(f"{note}.")
    if shares:
        of = f" of the {spell.count(trainable)} trainable parameters" if trainable else " parameters"
        notes.append(f"Each rank's optimizer looks after {spell.count(max(shares))}{of}.")
    elif trainable and total and trainable < total:
        notes.append(f"{spell.count(trainable)} of {spell.count(total)} parameters are trained.")
    return notes
