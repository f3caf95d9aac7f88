"""Where a run's time went, and what became of each attempt."""

import os
from itertools import zip_longest
from typing import Any

from hub.analysis.attempts import AttemptStory
from hub.analysis.summary import Summary
from hub.store.manifest import CONSOLE
from hub.words import spell
from hub.words.causes import cause_and_place, explain
from parsers.model.config import CANONICAL

TIME_NAMES = {"useful": "useful", "redone": "redone", "down": "down", "startup": "start-up", "other": "other"}
_MOST_CHANGES, _LONGEST_VALUE = 3, 40


def time_lines(summary: Summary) -> list[str]:
    lines, facts = [], []
    if summary.time:
        spent = [
            f"{TIME_NAMES[name]} {spell.duration(seconds)}" for name, seconds in summary.time.items() if seconds >= 1
        ]
        share = spell.percent(summary.goodput) + " (estimated)" * ("step_time_s" in summary.run.estimated)
        whole = spell.duration(sum(summary.time.values()))
        lines.append(f"goodput {share} of {whole}: {' · '.join(spent)}".rstrip(": "))
    if summary.redone_steps:
        facts.append(f"{spell.plural(summary.redone_steps, 'step')} redone")
    if summary.last_checkpoint is not None:
        unsaved = (summary.run.last_step or 0) - summary.last_checkpoint
        lost = unsaved > 0 and summary.is_halted
        facts.append(
            f"last checkpoint at step {summary.last_checkpoint:,}"
            + (f", {spell.plural(unsaved, 'step')} before the end" if lost else "")
        )
    return lines + ([" · ".join(facts)] if facts else [])


def attempt_steps(story: AttemptStory) -> str:
    return "no steps" if story.first_step is None else f"steps {story.first_step:,}–{spell.whole(story.last_step)}"


def attempt_ending(story: AttemptStory) -> str:
    if blame := story.blame:
        where = (
            "line "
            if blame.source.path == story.path and not story.job_id
            else f"{os.path.basename(blame.source.path)}:"
        )
        return cause_and_place(blame) + (f" ({where}{blame.clue.line})" if blame.clue else "")
    return "finished" if story.finished else ""


def change_text(pair: list[Any], room: int | None = None) -> str:
    """Values that are longer than `room` are cut to where they differ."""
    values = ["unset" if value is None else str(value) for value in pair]
    longest = max(map(len, values))
    if room and longest > room:
        shared = next((at for at, (a, b) in enumerate(zip_longest(*values)) if a != b), 0)
        start = max(min(shared - 10, longest - room), 0)
        values = ["…" * bool(start) + text[start : start + room] + "…" * bool(text[start + room :]) for text in values]
    return " → ".join(values)


def attempt_changes(story: AttemptStory) -> str:
    # The settings that matter most have the shortest names, or ours.
    keys = sorted(story.changes, key=lambda key: (key not in CANONICAL, len(key)))[:_MOST_CHANGES]
    shown = [f"{key} {change_text(story.changes[key], _LONGEST_VALUE)}" for key in keys]
    more = len(story.changes) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")


def attempt_labels(summary: Summary) -> list[str]:
    """What tells attempts with no job id apart: their runs in a chain, or else their consoles."""
    if summary.run.members:
        return [story.run for story in summary.attempts]
    names = [os.path.basename(a.source.path) * (a.source.kind == CONSOLE) for a in summary.run.attempts]
    return names if len(set(names)) > 1 else [""] * len(names)


def attempt_parts(story: AttemptStory, label: str) -> list[str]:
    took = spell.duration((story.end - story.start).total_seconds()) if story.start and story.end else None
    parts = [
        (spell.moment(story.start) + (f" for {took}" if took else "")) if story.start else "",
        f"job {story.job_id}" if story.job_id else label,
        f"stage {story.stage}" if story.stage > 1 else "",
        attempt_steps(story),
        "" if story.last_checkpoint is None else f"saved {story.last_checkpoint:,}",
        attempt_ending(story),
        attempt_changes(story),
    ]
    return list(filter(None, parts))


def attempt_json(story: AttemptStory) -> dict[str, Any]:
    keys = {"cause" if key == "blame" else key: value for key, value in vars(story).items()}
    return keys | {"cause": story.blame and explain(story.blame)}
