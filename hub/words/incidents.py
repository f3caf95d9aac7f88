"""Incidents in words."""

from dataclasses import dataclass

from hub.analysis.incidents import Incident, Nan, Overflows, Slowdown, Spike, Stall
from hub.words import spell

_NANS = {Nan.REPORTED: "NaN reported by the trainer", Nan.LOSS: "NaN loss", Nan.GRAD_NORM: "grad norm not finite"}


@dataclass(frozen=True)
class WordedIncident:
    kind: str
    step: int | None
    attempt: int
    text: str
    until: int | None
    steps_to_recover: int | None
    metric: str | None
    source: int | None
    line: int | None
    offset: int | None


def worded(incident: Incident) -> WordedIncident:
    figures = {key: value for key, value in vars(incident).items() if key != "detail"}
    return WordedIncident(**figures, text=incident_text(incident))


def incident_text(incident: Incident) -> str:
    until = f" until step {spell.whole(incident.until)}"
    match incident.detail:
        case Spike() as spike:
            return _spike(incident, spike)
        case Nan() as nan:
            return _NANS[nan] + until * (incident.until != incident.step)
        case Overflows(count):
            return f"{count} overflows in close succession"
        case Stall(seconds, ongoing):
            return f"no step for {spell.duration(seconds)}" + ", and counting" * ongoing
        case Slowdown(before, after, recovered):
            change = f"step time {spell.duration(before)} → {spell.duration(after)} (+{after / before - 1:.0%})"
            return change + (until if recovered else ", and stays there")


def _spike(incident: Incident, spike: Spike) -> str:
    what, recovery = (
        str(incident.metric).replace("_", " ") + " (interval means)" * spike.of_means,
        incident.steps_to_recover,
    )
    outcome = "not recovered" if recovery is None else f"back in {spell.plural(recovery, 'step')}"
    warning = f"; the grad norm jumped {spell.plural(spike.norm_lead, 'step')} earlier" if spike.norm_lead else ""
    return f"{what} {spell.number(spike.before, 3)} → {spell.number(spike.peak, 3)}, {outcome}{warning}"
