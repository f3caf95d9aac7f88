"""What each GPU holds, as far as the log says."""

from dataclasses import dataclass
from typing import Any

import pyarrow.compute as pc

from hub import wording
from hub.store.derive import extra_values
from hub.store.reader import Run
from hub.store.timeline import natural

_ZERO = {
    1: "ZeRO 1 splits only the optimizer state",
    2: "ZeRO 2 splits only the optimizer state and gradients",
}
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
    split_otherwise = any(rank.get("parameters", total) != total for rank in ranks) or (
        total and len({r["rank"] for r in ranks if "parameters" in r}) > 1
    )
    shares = [rank["zero_partition"] for rank in ranks if "zero_partition" in rank]
    notes = []
    if stage == 3:
        model = total or setting("zero3_parameters")
        each = (
            f", about {wording.count(model / world)} parameters on each of {world:g} GPUs"
            if model and world and not split_otherwise
            else ""
        )
        notes.append(f"ZeRO 3 splits the weights, gradients and optimizer state{each}.")
    elif stage or shares:
        splits = _ZERO.get(int(stage or 0), "ZeRO 1 and 2 split only the optimizer state, and 2 the gradients")
        whole = (
            f"all {wording.count(total)} parameters ({total * 2 / 1e9:.3g} GB in 16 bits)"
            if total and not split_otherwise
            else "its weights whole"
        )
        notes.append(f"{splits}: every GPU holds {whole}.")
    if shares:
        of = f" of the {wording.count(trainable)} trainable parameters" if trainable else " parameters"
        notes.append(f"Each rank's optimizer looks after {wording.count(max(shares))}{of}.")
    elif trainable and total and trainable < total:
        notes.append(f"{wording.count(trainable)} of {wording.count(total)} parameters are trained.")
    return notes
