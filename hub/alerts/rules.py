"""What is worth telling about a run, and the memory that keeps each thing from being told twice."""

import time
from dataclasses import dataclass, field
from typing import Any

from hub.alerts.delivery import Alert
from hub.analysis import incidents
from hub.analysis.cause import Cause, cause_of
from hub.analysis.columns import load
from hub.analysis.overview import Overview
from hub.analysis.status import is_finished
from hub.analysis.summary import current_stall
from hub.plain import records
from hub.store.timeline import RunAttempt
from hub.words import spell

SETTLE_S = 2.0  # the echoes of a failure may come before its root
_LONGEST_WAIT_S = 20.0
_RECENT_ROWS = 5000


@dataclass
class Memory:
    """For each attempt and kind, the last step that has been told of; and the alerts that await delivery."""

    told: dict[str, int] = field(default_factory=dict)
    outbox: list[dict[str, Any]] = field(default_factory=list)
    failing_since: float | None = None

    def is_news(self, attempt: RunAttempt, kind: str, first: int | None = 0, last: int | None = 0) -> bool:
        key = f"{kind} {min((piece.source.id, piece.local) for piece in attempt.pieces)}"
        before = self.told.get(key, -2)
        self.told[key] = max(before, last or 0)
        return (first or 0) > before + 1


def news(brief: Overview, memory: Memory, *, hurry: bool = False) -> list[Alert]:
    """What `memory` has not been told yet, which it then has. With `hurry`, a failure does not wait to settle."""
    run, now, alerts = brief.run, time.time(), []
    rows = load(run, incidents.COLUMNS, superseded=True, last=_RECENT_ROWS)
    oldest = (rows["attempt"][0], rows["step"][0]) if len(rows) == _RECENT_ROWS else (0, 0)
    events = [
        event
        for event in records(run.events()[-_RECENT_ROWS:])
        if (event["attempt"], event["step"] or oldest[1]) >= oldest
    ]
    found = incidents.incidents(run, rows, events)
    if brief.pulse.status(run, now) == "stalled" and run.attempts:
        found.append(current_stall(brief))
    for incident in found:
        attempt = run.attempts[incident.attempt - 1]
        if incident.kind != "overflow" and memory.is_news(attempt, incident.kind, incident.step, incident.until):
            text = f"{incident.kind} at step {spell.whole(incident.step)}: {incident.text}"
            alerts.append(_alert(brief, attempt, incident.kind, incident.step, text))
    memory.failing_since = (memory.failing_since or now) if brief.pulse.cause else None
    settled = hurry or now - brief.pulse.written > SETTLE_S or now - (memory.failing_since or now) > _LONGEST_WAIT_S
    for attempt in run.attempts:
        cause, step = cause_of(attempt), attempt.told.position
        # A NaN that the job lives through has been told as an incident.
        silent = cause and attempt.told.silent_nan and cause.offset == attempt.told.silent_nan.offset
        if cause and not silent:
            if (settled or attempt is not run.attempts[-1]) and memory.is_news(attempt, "failure", step, step):
                alerts.append(_alert(brief, attempt, "failure", step, _failure_text(cause), cause))
        elif not cause and is_finished(attempt) and memory.is_news(attempt, "finish"):
            alerts.append(_alert(brief, attempt, "finish", step, f"finished at step {spell.whole(step)}"))
    return alerts


def _failure_text(cause: Cause) -> str:
    where = (f" on rank {cause.rank}" if cause.rank is not None else "") + (f" ({cause.host})" if cause.host else "")
    return f"failed with {cause.kind}{where}: {cause.message}\n{cause.remedy}"


def _alert(
    brief: Overview, attempt: RunAttempt, kind: str, step: int | None, text: str, cause: Cause | None = None
) -> Alert:
    name = brief.run.name
    return {
        "run": name,
        "kind": kind,
        "step": step,
        "attempt": attempt.number,
        "title": spell.printable(f"trainhub: {name}: {kind}"),
        "text": f"{name} {text}" if kind in ("failure", "finish") else f"{name}: {text}",
        "cause": cause and vars(cause),
    }
