"""The alerts that are sent."""

from dataclasses import dataclass

from hub.analysis.cause import Blame
from hub.analysis.incidents import Incident
from hub.words import spell
from hub.words.causes import Cause, explain
from hub.words.incidents import incident_text


@dataclass(frozen=True)
class Alert:
    run: str
    kind: str
    step: int | None
    attempt: int
    title: str
    text: str
    cause: Cause | None


def _alert(run: str, kind: str, step: int | None, attempt: int, text: str, cause: Cause | None = None) -> Alert:
    return Alert(run, kind, step, attempt, spell.printable(f"trainhub: {run}: {kind}"), text, cause)


def incident_alert(run: str, incident: Incident) -> Alert:
    text = f"{run}: {incident.kind} at step {spell.whole(incident.step)}: {incident_text(incident)}"
    return _alert(run, incident.kind, incident.step, incident.attempt, text)


def failure_alert(run: str, attempt: int, step: int | None, blame: Blame) -> Alert:
    cause = explain(blame)
    where = (f" on rank {cause.rank}" if cause.rank is not None else "") + (f" ({cause.host})" if cause.host else "")
    text = f"{run} failed with {cause.kind}{where}: {cause.message}\n{cause.remedy}"
    return _alert(run, "failure", step, attempt, text, cause)


def finish_alert(run: str, attempt: int, step: int | None) -> Alert:
    return _alert(run, "finish", step, attempt, f"{run} finished at step {spell.whole(step)}")
