"""Everything that `show`, the run page and the report say about one run."""

import shlex
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hub.analysis import attempts, incidents, speed
from hub.analysis.cause import Cause
from hub.analysis.columns import Columns, load
from hub.analysis.gpu_load import Load, gpu_load
from hub.analysis.overview import Overview, overview
from hub.plain import records
from hub.store.reader import Run
from hub.words import spell
from parsers.model.records import Config, Event


@dataclass
class Summary:
    overview: Overview
    listing: dict[str, Any]
    speed: speed.Speed
    attempts: list[attempts.AttemptStory]
    time: dict[str, float] | None
    incidents: list[incidents.Incident]
    events: list[Event]
    load: Load
    time_shares: dict[str, float]
    spike_score: float | None
    estimated: dict[str, str]
    notes: list[str]

    @property
    def run(self) -> Run:
        return self.overview.run

    @property
    def cause(self) -> Cause | None:
        return self.overview.pulse.cause

    @property
    def goodput(self) -> float | None:
        return self.time["useful"] / sum(self.time.values()) if self.time else None

    @property
    def redone_steps(self) -> int:
        return sum(story.redone_steps for story in attempts.since_fresh_start(self.attempts))

    @property
    def last_checkpoint(self) -> int | None:
        for story in reversed(attempts.since_fresh_start(self.attempts)):
            if story.last_checkpoint is not None or story.resumed_from:
                return story.last_checkpoint if story.last_checkpoint is not None else story.resumed_from
        return None

    def as_dict(self) -> dict[str, Any]:
        pace = self.speed
        return self.listing | {
            "config": self.run.config,
            "attempts": self.attempts,
            "incidents": self.incidents,
            "cause": self.cause,
            "summary": {
                **{name: getattr(pace, name) for name in speed.COLUMNS[:5]},
                "mfu": pace.utilisation.mfu,
                "mfu_note": pace.utilisation.note,
                "goodput": self.goodput,
                "time_s": self.time,
                "redone_steps": self.redone_steps,
                "last_checkpoint": self.last_checkpoint,
                "time_shares": self.time_shares,
                "spike_score": self.spike_score,
                "peak_memory_gib": self.load.peak_memory_gib,
            },
            "derived": pace.derived,
            "ranks": self.load.ranks,
            "inspection": self.run.attempts[-1].told.inspection if self.run.attempts else {},
            "sources": {source.id: source.path for source in self.run.manifest.sources},
            "notes": self.load.notes + self.notes,
        }


def summarise(run: Run, assumed: Config | None = None) -> Summary:
    """`assumed` holds facts for this summary alone, such as `gpu`."""
    run = replace(run, facts=run.facts | assumed) if assumed else run
    brief = overview(run)
    rows = load(run, (*speed.COLUMNS, *attempts.COLUMNS, *incidents.COLUMNS), superseded=True)
    events, told = records(run.events()), attempts.stories(run, rows)
    listing, standing = brief.listing(), rows.where(~rows["superseded"])
    found = incidents.incidents(run, rows, events)
    if listing["status"] == "stalled":
        found.append(current_stall(brief))
    return Summary(
        brief,
        listing,
        speed.steady_speed(standing if len(standing) else rows, run.config),
        told,
        attempts.time_split(attempts.since_fresh_start(told)),
        found,
        events,
        gpu_load(run),
        speed.time_shares(run),
        incidents.spike_score(standing["loss"]),
        run.estimated,
        _advice(run, brief, standing) + warnings(run),
    )


def current_stall(brief: Overview) -> incidents.Incident:
    attempt = brief.run.attempts[-1]
    text = f"no step for {spell.duration(time.time() - brief.pulse.stepped)}, and counting"
    return incidents.Incident("stall", attempt.told.position, attempt.number, text, attempt.told.position)


def _advice(run: Run, brief: Overview, rows: Columns) -> list[str]:
    """Which setting to change, where the log lacks what the user came for."""
    if not run.attempts:
        return []
    latest, notes = run.attempts[-1].told, []
    if brief.latest["loss"] is None and not (brief.pulse.cause and latest.position is None):
        keys = ("no_loss", "no_steps") if len(rows) or latest.position else ("no_steps", "no_loss")
        notes += [latest.advice[key] for key in keys if key in latest.advice][:1]
    if run.format == "huggingface" and not brief.pulse.cause and _fell_to_zero(rows):
        notes.append("The loss fell to exactly 0 and stayed there, which is how the Trainer prints a NaN loss.")
    if "no_checkpoint" in latest.advice and any(attempt.told.checkpoint for attempt in run.attempts[:-1]):
        notes.append(latest.advice["no_checkpoint"])
    return notes


def _fell_to_zero(rows: Columns) -> bool:
    losses = rows["loss"][np.isfinite(rows["loss"])]
    healthy = np.flatnonzero(losses)
    return bool(len(healthy) and healthy[-1] < len(losses) - 2 and losses[healthy[-1]] > 0.01)


def warnings(run: Run, *, lines: bool = True) -> list[str]:
    """Damaged files and, with `lines`, what was passed over in the logs."""
    found = [
        f"The file {name} in {run.folder} is damaged; `trainhub ingest --again` writes it anew."
        for name in run.damaged_copies()
    ]
    for source in run.manifest.sources if lines else ():
        for what, problem in source.problems.items():
            where = ", ".join(map(str, problem.lines)) + (", …" if problem.count > len(problem.lines) else "")
            found.append(
                f"{spell.plural(problem.count, 'line')} of {spell.short_path(source.path)} {what} (line {where})."
            )
        if source.truncated:
            found.append(f"{source.path} is a truncated or damaged archive; what it holds was read.")
    return found


def chains(runs: list[Run]) -> list[str]:
    """Points out separate runs that resume one another from the same checkpoint folder."""
    joined = {source.path: run for run in runs if len(run.manifest.sources) > 1 for source in run.manifest.sources}
    runs = [run for run in runs if any(joined.get(source.path, run) is run for source in run.manifest.sources)]
    savers: dict[tuple[str, int], Run] = {}
    for run in runs:
        for told in (attempt.told for attempt in run.attempts):
            if told.saved_to and told.checkpoint:
                savers[told.saved_to.rstrip("/"), told.checkpoint] = run
    linked: dict[str, dict[str, Run]] = {}
    for run in runs:
        first = run.attempts[0].told if run.attempts else None
        folder = (first.loaded_from or "").rstrip("/") if first else ""
        if first and first.loaded and (saver := savers.get((folder, first.loaded))) and saver is not run:
            linked.setdefault(folder, {}).update({saver.name: saver, run.name: run})
    return [
        f"{', '.join(group)} resume one another from {folder}; join them with: trainhub ingest --run NAME "
        + shlex.join(
            spell.short_path(source.path) for run in group.values() for source in run.manifest.sources if source.present
        )
        for folder, group in linked.items()
    ]
