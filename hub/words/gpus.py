"""What each GPU holds."""

from operator import itemgetter

from hub.analysis.gpu_load import Load, Sharding
from hub.words import spell

RANK_COLUMNS = {
    "stage": "pipeline stage",
    "parameters": "parameters",
    "zero_partition": "ZeRO partition",
    "memory/startup_gib": "allocated at start-up",
    "memory/max_allocated_gib": "peak allocated",
    "memory/max_reserved_gib": "peak reserved",
}
_ZERO = {1: "ZeRO 1 splits the optimizer state", 2: "ZeRO 2 splits the optimizer state and gradients"}
_MOST_RANK_LINES = 4


def rank_value(column: str, value: float | None) -> str:
    return f"{value:.3g} GiB" if value is not None and column.endswith("_gib") else spell.count(value)


def rank_lines(load: Load) -> list[str]:
    """Ranks that hold the same share a line; where many differ, each figure gets its range."""
    alike: dict[str, list[str]] = {}
    for rank in load.ranks:
        held = " · ".join(f"{title} {rank_value(key, rank[key])}" for key, title in RANK_COLUMNS.items() if key in rank)
        alike.setdefault(held, []).append(rank["rank"])
    lines = []
    for held, ranks in alike.items():
        names = ", ".join(ranks) if len(ranks) <= 4 else f"{', '.join(ranks[:2])} and {len(ranks) - 2} more"
        lines += [f"{'rank ' * ranks[0].isdecimal()}{names}: {held}"] if held else []
    if len(lines) > _MOST_RANK_LINES:
        lines = []
        for key, title in list(RANK_COLUMNS.items())[1:]:
            if known := [rank for rank in load.ranks if key in rank]:
                least, most = (pick(known, key=itemgetter(key)) for pick in (min, max))
                spread = f"{rank_value(key, least[key])} to {rank_value(key, most[key])}"
                lines.append(f"{title}: {spread} over {spell.plural(len(known), 'rank')}, the most on {most['rank']}")
    has_peak = any(key in rank for rank in load.ranks for key in RANK_COLUMNS if key.startswith("memory/max_"))
    if not has_peak and load.peak_memory_gib:
        lines.append(f"peak memory {load.peak_memory_gib:.3g} GiB")
    return lines


def sharding_notes(sharding: Sharding) -> list[str]:
    total, trainable, partition = sharding.total, sharding.trainable, sharding.largest_partition
    notes = [f"{_zero_note(sharding)}."] if sharding.zero_stage or partition is not None else []
    if partition is not None:
        of = f" of the {spell.count(trainable)} trainable parameters" if trainable else " parameters"
        notes.append(f"Each rank's optimizer looks after {spell.count(partition)}{of}.")
    elif trainable and total and trainable < total:
        notes.append(f"{spell.count(trainable)} of {spell.count(total)} parameters are trained.")
    return notes


def _zero_note(sharding: Sharding) -> str:
    stage, total, gpus = int(sharding.zero_stage or 0), sharding.total, sharding.gpus
    if stage == 3:
        note = "ZeRO 3 splits the weights, gradients and optimizer state"
        if (model := total or sharding.zero3_total) and gpus and not sharding.is_model_parallel:
            note += f": about {spell.count(model / gpus)} parameters on each of {gpus:g} GPUs"
        return note
    note = _ZERO.get(stage, "ZeRO 1 and 2 split the optimizer state, and 2 the gradients") + ", not the weights"
    if total and not sharding.is_model_parallel:
        note += f": every GPU holds all {spell.count(total)} parameters ({total * 2 / 1e9:.3g} GB in 16 bits)"
    return note
