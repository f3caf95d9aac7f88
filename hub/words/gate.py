"""The verdict of `check`: a sentence for each thing that was checked."""

import math
from dataclasses import dataclass
from typing import Any

from hub.analysis.gate import Gate, LossDifference, Losses, Slowdown
from hub.words import spell
from hub.words.causes import cause_title, explain

_MOST_STRETCHES = 5
_SPEED_WORDS = {
    "tokens_per_s": ("token", "tokens/s"),
    "tokens_per_s_per_gpu": ("token", "tokens/s per GPU"),
    "samples_per_s": ("sample", "samples/s"),
    "step_time_s": ("step", "s a step"),
}


@dataclass(frozen=True)
class Verdict:
    name: str
    passed: bool
    message: str


def verdicts(gate: Gate) -> list[Verdict]:
    found = [_ending(gate), _finite(gate), _steps(gate)]
    found += [_loss(gate, gate.loss_difference)] if gate.loss_difference else []
    return found + ([_speed(gate.slowdown)] if gate.slowdown else [])


def gate_json(gate: Gate) -> dict[str, Any]:
    found = verdicts(gate)
    return {
        "run": gate.run.name,
        "against": gate.reference.name,
        "passed": all(verdict.passed for verdict in found),
        "reasons": [verdict.message for verdict in found if not verdict.passed],
        "checks": found,
        "steps": gate.coverage,
        "loss": gate.loss_difference,
        "speed": gate.slowdown,
    }


def _ending(gate: Gate) -> Verdict:
    name, blame = gate.run.name, gate.blame
    if blame and blame.is_fault:
        return Verdict("status", False, f"{name} failed: {cause_title(blame)}: {explain(blame).message}")
    how = f"it was stopped by the {blame.ended_by} ({blame.kind})" if blame else f"its status is {gate.status}"
    return Verdict("status", True, f"{name} shows no fault; {how}.")


def _finite(gate: Gate) -> Verdict:
    problems = [
        _not_finite(whose, losses)
        for whose, losses in (
            (gate.run.name, gate.losses),
            (f"the reference {gate.reference.name}", gate.reference_losses),
        )
    ]
    if any(problems):
        return Verdict("finite", False, " ".join(filter(None, problems)))
    counts = f"{gate.losses.count:,} of the run, and {gate.reference_losses.count:,} of the reference"
    return Verdict("finite", True, f"Every loss is finite: {counts}.")


def _not_finite(whose: str, losses: Losses) -> str:
    if not (bad := losses.non_finite):
        return "" if losses.count else f"There is no loss in {whose}."
    later = f", and not finite at {spell.plural(bad.count - 1, 'later step')}" * (bad.count > 1)
    what = "NaN" if math.isnan(bad.first_value) else "infinite"
    return f"The loss of {whose} is {what} at step {bad.first_step:,}{later}."


def _span(first: int | None, last: int | None) -> str:
    return "none" if first is None else f"{first:,}" if first == last else f"{first:,} to {last:,}"


def _steps(gate: Gate) -> Verdict:
    cover, mine, theirs = gate.coverage, gate.losses, gate.reference_losses
    if not cover.common:
        spans = (
            _span(one.first_step, one.last_step) + f", every {one.interval}" * ((one.interval or 1) > 1)
            for one in (mine, theirs)
        )
        message = "No step has a loss in both (the run: {}; the reference: {}), so nothing can be compared."
        return Verdict("steps", False, message.format(*spans))
    if cover.missing:
        shown, hidden = cover.missing[:_MOST_STRETCHES], len(cover.missing) - _MOST_STRETCHES
        where = ", ".join(_span(*stretch) for stretch in shown) + f" and {hidden:,} more (--json lists all)" * (
            hidden > 0
        )
        message = f"{cover.missing_count:,} of the reference's {theirs.count:,} logged steps"
        message += f" {'is' if cover.missing_count == 1 else 'are'} missing: {where}"
    else:
        message = f"No step is missing: the run has {cover.common:,} of the reference's {theirs.count:,} logged steps"
    further = (mine.last_step or 0) > (theirs.last_step or 0)
    remarks = {
        f"{cover.before_resume:,} precede its resume from step {spell.whole(cover.resumed_from)}": cover.before_resume,
        f"it skipped {cover.overflowed:,} for an overflow": cover.overflowed,
        f"{cover.between_lines:,} fall within its log interval": cover.between_lines,
        f"it goes on past the reference's last, {spell.whole(theirs.last_step)}": further,
        "step numbers are estimated": "step" in gate.run.estimated or "step" in gate.reference.estimated,
    }
    return Verdict(
        "steps", cover.passed, "; ".join([message, *(said for said, holds in remarks.items() if holds)]) + "."
    )


def _apart(value: float, other: float, digits: int) -> tuple[str, str]:
    """With as many digits as it takes to show that they differ."""
    digits = next((more for more in range(digits, 17) if f"{value:.{more}g}" != f"{other:.{more}g}"), digits)
    return f"{value:.{digits}g}", f"{other:.{digits}g}"


def _loss(gate: Gate, found: LossDifference) -> Verdict:
    if found.all_zero:
        return Verdict("loss", False, "The losses cannot be compared: both runs print 0 at every common step.")
    if found.difference is None or found.loss is None or found.reference_loss is None:
        return Verdict("loss", False, "The losses cannot be compared: no step has a finite one in both runs.")
    size = spell.number(found.difference) if found.passed else _apart(found.difference, found.limit, 4)[0]
    mine, theirs = _apart(found.loss, found.reference_loss, 7)
    where = f"at step {found.step:,} ({mine} against {theirs})"
    if not found.difference:
        message = f"The losses are equal at {spell.plural(found.steps, 'step')}; the limit is {found.limit:g}."
    elif found.passed:
        message = f"The largest loss difference in {spell.plural(found.steps, 'step')} is {size}, {where}"
        message += f"; the limit is {found.limit:g}."
    else:
        first = f", first at step {found.first_above:,}" * (found.first_above != found.step)
        message = f"The loss differs by {size} {where}, above the limit of {found.limit:g}{first}."
    intervals = gate.losses.interval, gate.reference_losses.interval
    if found.difference and all(intervals) and intervals[0] != intervals[1]:
        message += " The log intervals differ ({} and {}), and a trainer may print each one's mean.".format(*intervals)
    return Verdict("loss", found.passed, message)


def _speed(found: Slowdown) -> Verdict:
    if not (found.figure and found.value and found.reference_value) or found.slowdown is None:
        untimed = " or ".join(dict.fromkeys(found.untimed))
        why = f"there is no step time or throughput in {untimed}" if untimed else "the logs give no figure in common"
        return Verdict("speed", False, f"The speeds cannot be compared: {why}.")
    work, unit = _SPEED_WORDS[found.figure]
    percent = (
        f"{abs(found.slowdown) * 100:.1f}" if found.passed else _apart(found.slowdown * 100, found.limit * 100, 3)[0]
    )
    figures = f"{spell.number(found.value)} {unit} against {spell.number(found.reference_value)}"
    message = f"The run takes {percent}% {'less' if found.slowdown < 0 else 'more'} time per {work} ({figures})"
    message += (
        f"{'; the slowdown limit is' if found.passed else ', above the slowdown limit of'} {found.limit * 100:g}%."
    )
    if found.estimated:
        message += f" This rests on an estimated step time in {' and '.join(dict.fromkeys(found.estimated))}."
    return Verdict("speed", found.passed, message)
