"""The alerts that are sent."""

from dataclasses import dataclass

from hub.analysis.cause import SCHEDULER, USER, Blame
from hub.analysis.findings import Incident
from hub.analysis.restart import Checkpoint, Restart
from hub.analysis.sending import Sending
from hub.words import spell
from hub.words.causes import Cause, explain
from hub.words.incidents import incident_title, remedy
from hub.words.restart import restart_lines, resume_line
from hub.words.sending import lapse_note

_STOPPED_BY = {SCHEDULER: "stopped by the scheduler", USER: "stopped from outside"}


@dataclass(frozen=True)
class Alert:
    run: str
    kind: str
    step: int | None
    attempt: int
    title: str
    text: str
    cause: Cause | None = None
    resume_from: Checkpoint | None = None


def _title(run: str, what: str) -> str:
    return spell.printable(f"trainhub: {run}: {what}")


def incident_alert(run: str, incident: Incident, restart: Restart | None = None) -> Alert:
    lines = [f"{run}: {incident_title(incident)}", remedy(incident), resume_line(restart) if restart else ""]
    title, text = _title(run, incident.kind), "\n".join(filter(None, lines))
    checkpoint = restart.resume_from if restart else None
    return Alert(run, incident.kind, incident.step, incident.attempt, title, text, None, checkpoint)


def failure_alert(run: str, attempt: int, step: int | None, blame: Blame, restart: Restart | None = None) -> Alert:
    cause, stopped = explain(blame), _STOPPED_BY.get(blame.ended_by)
    where = (f" on rank {cause.rank}" if cause.rank is not None else "") + (f" ({cause.host})" if cause.host else "")
    ending = f"was {stopped} ({cause.kind})" if stopped else f"failed with {cause.kind}{where}"
    lines = [f"{run} {ending}: {cause.message}", cause.remedy, *(restart_lines(restart) if restart else ())]
    title, checkpoint = _title(run, stopped or "failure"), restart.resume_from if restart else None
    return Alert(run, "failure", step, attempt, title, "\n".join(lines), cause, checkpoint)


def finish_alert(run: str, attempt: int, step: int | None) -> Alert:
    return Alert(run, "finish", step, attempt, _title(run, "finish"), f"{run} finished at step {spell.whole(step)}")


def lapse_alert(run: str, attempt: int, step: int | None, lapse: Sending) -> Alert:
    return Alert(run, "sender", step, attempt, _title(run, f"sender {lapse.state}"), f"{run}: {lapse_note(lapse)}")


def trial_alert() -> Alert:
    """Its title starts as every other does, so it passes a bot's keyword filter only if they will."""
    return Alert("test", "test", None, 1, "trainhub: test", "This is a test from trainhub. Alerts will arrive here.")


def gist(alert: Alert) -> str:
    """Enough for a warning to stand in for an alert that did not arrive."""
    return spell.printable(alert.text.partition("\n")[0][:200])
