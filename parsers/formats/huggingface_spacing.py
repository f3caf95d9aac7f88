"""Works out the steps of Trainer dicts when no bar says them: they come every `logging_steps`."""

from dataclasses import dataclass
from typing import NamedTuple

_WIDEST = 3000  # spacings to try


class Numbering(NamedTuple):
    spacing: int
    first_step: bool  # logging_first_step: there is a dict at step 1
    before: int  # dicts that came before this log began
    proven: bool

    def step(self, ordinal: int) -> int:
        return max((self.before + ordinal - self.first_step) * self.spacing, 1)


@dataclass
class Evidence:
    """Ordinals count the training dicts from 1."""

    epochs: list[list[float]]  # [ordinal, epoch] of the first few dicts and the last
    anchors: list[list[int]]  # [ordinal, step, exact]: the job stood at this step after that dict
    resumed: int
    steps_per_epoch: tuple[float, float] | None
    logging_steps: int | None
    guess: int


def rounding(epoch: float) -> float:
    """How far a printed epoch may be from the true one: it has two decimals, or at least four digits."""
    return 0.00501 if round(epoch, 2) == epoch else epoch * 0.00051


def fit(evidence: Evidence) -> Numbering:
    """The numbering that the evidence allows; `proven` if it allows just one."""
    for anchors, per_epoch in (
        (evidence.anchors, evidence.steps_per_epoch),
        ([], evidence.steps_per_epoch),
        (evidence.anchors, None),
    ):
        fits = [
            numbering
            for spacing in _spacings(evidence, anchors, per_epoch)
            for numbering in _numberings(evidence, spacing)
            if allows(numbering, evidence.epochs, anchors, per_epoch)
        ]
        if fits:
            best = min(
                fits, key=lambda n: (n.first_step, sum(a[1] % n.spacing > 0 for a in anchors), _oddness(n.spacing))
            )
            rivals = {n.step(ordinal) for n in fits for ordinal in (1, 2)}
            return best._replace(proven=len(rivals) <= 2 and (best.before == 0 or evidence.resumed > 0))
    numberings = _numberings(evidence, evidence.logging_steps or evidence.guess)
    return next((n for n in numberings if allows(n, evidence.epochs, [], None)), numberings[0])


def allows(
    numbering: Numbering, epochs: list[list[float]], anchors: list[list[int]], per_epoch: tuple[float, float] | None
) -> bool:
    for ordinal, step, exact in anchors:
        at = numbering.step(ordinal)
        if not at <= step < numbering.step(ordinal + 1) or (exact and at != step):
            return False
    # Some number of steps an epoch must explain every printed epoch.
    low, high = per_epoch or (0, float("inf"))
    for place, epoch in epochs:
        at, slack = numbering.step(int(place)), rounding(epoch) + epoch * 0.002
        low = max(low, at / (epoch + slack))
        high = min(high, at / (epoch - slack)) if epoch > slack else high
    return low <= high


def _spacings(evidence: Evidence, anchors: list[list[int]], per_epoch: tuple[float, float] | None) -> range:
    if evidence.logging_steps:
        return range(evidence.logging_steps, evidence.logging_steps + 1)
    if anchors:
        ordinal, step, _ = anchors[-1]
        low = high = step - evidence.resumed
    elif per_epoch and evidence.epochs:
        ordinal, epoch = int(evidence.epochs[-1][0]), evidence.epochs[-1][1]
        low = int(per_epoch[0] * (epoch - rounding(epoch))) - evidence.resumed
        high = int(per_epoch[1] * (epoch + rounding(epoch))) - evidence.resumed
    else:
        return range(0)
    start = max(low // (ordinal + 1), 1) if evidence.resumed or not _dicts_before(evidence) else 1
    return range(start, min(high // max(ordinal - 1, 1) + 2, start + _WIDEST))


def _numberings(evidence: Evidence, spacing: int) -> list[Numbering]:
    if evidence.resumed:
        return [Numbering(spacing, False, evidence.resumed // spacing, False)]
    if before := _dicts_before(evidence):
        return [Numbering(spacing, False, before, False)]
    return [Numbering(spacing, first_step, 0, False) for first_step in (False, True)[: 1 + (spacing > 1)]]


def _dicts_before(evidence: Evidence) -> int:
    """A log that starts late shows it in a first epoch well above the gap between dicts."""
    if len(evidence.epochs) < 2:
        return 0
    (_, first), (count, last) = evidence.epochs[0], evidence.epochs[-1]
    gap = (last - first) / (count - 1)
    return round(first / gap) - 1 if gap > 0 and first - rounding(first) > 1.5 * gap + 2 * rounding(last) else 0


def _oddness(spacing: int) -> tuple[int, int]:
    """People choose round numbers."""
    return sum(spacing % divisor > 0 for divisor in (5, 10, 50, 100)), spacing
