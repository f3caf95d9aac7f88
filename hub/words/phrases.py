"""A summary in words, the same on the terminal, the page and the report."""

from operator import itemgetter

from hub.analysis.attempts import AttemptStory
from hub.analysis.cause import Cause
from hub.analysis.gpu_load import Load
from hub.analysis.speed import Speed, estimates
from hub.analysis.summary import Summary
from hub.store.reader import Run
from hub.words import spell
from parsers.model.config import CANONICAL

TIME_NAMES = {"useful": "useful", "redone": "redone", "down": "down", "startup": "start-up", "other": "other"}
RANK_COLUMNS = {
    "stage": "pipeline stage",
    "parameters": "parameters",
    "zero_partition": "ZeRO partition",
    "memory/startup_gib": "allocated at start-up",
    "memory/max_allocated_gib": "peak allocated",
    "memory/max_reserved_gib": "peak reserved",
}
_MOST_CHANGES, _MOST_RANK_LINES = 3, 4


def headline(summary: Summary) -> list[str]:
    listing = summary.listing
    parts = [listing["format"]] if listing["format"] else []
    position = summary.run.attempts[-1].told.position if summary.run.attempts else None
    if listing["last_step"] is not None:
        parts.append(f"step {spell.progress(listing['last_step'], listing['total_steps'])}")
    else:
        parts.append(f"a bar at step {position:,}, with no values" if position else "no steps")
    parts += [f"{name} {spell.number(listing[name])}" for name in ("loss", "lr") if listing[name] is not None]
    return parts + ([f"ETA {spell.duration(listing['eta_s'])}"] if listing["eta_s"] else [])


def cause_title(cause: Cause) -> str:
    title = cause.kind
    if cause.rank is not None:
        title += f" on rank {cause.rank}" + (
            f" and {spell.plural(cause.ranks - 1, 'other')}" if cause.ranks > 1 else ""
        )
    title += f", host {cause.host}" if cause.host else ""
    return title + (
        "" if cause.step is None or cause.message.startswith("The loss is") else f", after step {cause.step:,}"
    )


def provenance(column: str, run: Run, speed: Speed) -> str:
    """Says so where a figure is not the log's own."""
    if column in estimates(run, speed):
        return "estimated"
    return "derived" if column in speed.derived else ""


def mark(summary: Summary, column: str) -> str:
    return provenance(column, summary.run, summary.speed)


def speed_lines(summary: Summary) -> list[str]:
    speed, parts = summary.speed, []
    unit = "a micro-batch" if summary.run.attempts and summary.run.attempts[-1].told.micro_steps else "a step"
    figures = [
        ("step_time_s", f"{spell.duration(speed.step_time_s)} {unit}"),
        ("tokens_per_s", f"{spell.count(speed.tokens_per_s)} tokens/s"),
    ]
    if speed.tokens_per_s is None:
        figures.append(("samples_per_s", f"{spell.count(speed.samples_per_s)} samples/s"))
    if summary.run.config.get("world_size") != 1 or speed.tokens_per_s is None:
        figures.append(("tokens_per_s_per_gpu", f"{spell.count(speed.tokens_per_s_per_gpu)} per GPU"))
    figures.append(("tflops_per_gpu", f"{spell.count(speed.tflops_per_gpu)} TFLOP/s per GPU as printed"))
    for column, figure in figures:
        if getattr(speed, column) is not None:
            parts.append(
                figure + (f" ({how})" if (how := mark(summary, column)) and column != "tokens_per_s_per_gpu" else "")
            )
    lines = [" · ".join(parts)] if parts else []
    if speed.utilisation.mfu is not None:
        lines.append(f"MFU {spell.percent(speed.utilisation.mfu)} ({speed.utilisation.note})")
    if summary.time_shares:
        rest = 1 - sum(summary.time_shares.values())
        shares = summary.time_shares | ({"the rest": rest} if rest >= 0.05 else {})
        lines.append("Of a step: " + " · ".join(f"{phase} {share:.0%}" for phase, share in shares.items()))
    return lines


def time_lines(summary: Summary) -> list[str]:
    lines, facts = [], []
    if summary.time:
        spent = [
            f"{TIME_NAMES[name]} {spell.duration(seconds)}" for name, seconds in summary.time.items() if seconds >= 1
        ]
        share = spell.percent(summary.goodput) + " (estimated)" * ("step_time_s" in summary.estimated)
        whole = spell.duration(sum(summary.time.values()))
        lines.append(f"goodput {share} of {whole}: {' · '.join(spent)}".rstrip(": "))
    if summary.redone_steps:
        facts.append(f"{spell.plural(summary.redone_steps, 'step')} redone")
    if summary.last_checkpoint is not None:
        unsaved = (summary.listing["last_step"] or 0) - summary.last_checkpoint
        lost = unsaved > 0 and summary.listing["status"] in ("failed", "stopped", "stalled")
        facts.append(
            f"last checkpoint at step {summary.last_checkpoint:,}"
            + (f", {spell.plural(unsaved, 'step')} before the end" if lost else "")
        )
    return lines + ([" · ".join(facts)] if facts else [])


def attempt_steps(story: AttemptStory) -> str:
    return "no steps" if story.first_step is None else f"steps {story.first_step:,}–{spell.whole(story.last_step)}"


def attempt_ending(story: AttemptStory) -> str:
    if story.cause:
        return cause_title(story.cause).partition(", after step")[0] + (
            f" (line {story.cause.line})" if story.cause.line else ""
        )
    return "finished" if story.finished else ""


def attempt_changes(story: AttemptStory) -> str:
    # The settings that matter most have the shortest names, or ours.
    keys = sorted(story.changes, key=lambda key: (key not in CANONICAL, len(key)))[:_MOST_CHANGES]
    shown = [f"{key} {' → '.join(str(value)[:30] for value in story.changes[key])}" for key in keys]
    more = len(story.changes) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")


def attempt_parts(story: AttemptStory) -> list[str]:
    took = spell.duration((story.end - story.start).total_seconds()) if story.start and story.end else None
    parts = [
        (spell.moment(story.start) + (f" for {took}" if took else "")) if story.start else "",
        attempt_steps(story),
        "" if story.last_checkpoint is None else f"saved {story.last_checkpoint:,}",
        attempt_ending(story),
        attempt_changes(story),
    ]
    return list(filter(None, parts))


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
    if not any("peak" in line for line in lines) and load.peak_memory_gib:
        lines.append(f"peak memory {load.peak_memory_gib:.3g} GiB")
    return lines


def notes(summary: Summary) -> list[str]:
    names = {"step": "Steps are", "step_time_s": "Step time is"}
    own = [f"{key}: {value}" for key, value in summary.run.facts.items() if key.startswith("note")]
    return (
        own
        + [f"{names.get(column, column)} estimated: {why}." for column, why in summary.estimated.items()]
        + summary.notes
    )
