"""Works out the steps of Trainer dicts when no bar says them: they come every `logging_steps`."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from parsers.plugin import Recorder

_WIDEST = 3000  # spacings to try


class Numbering(NamedTuple):
    spacing: int
    first_step: bool  # logging_first_step: there is a dict at step 1
    before: int  # dicts that came before this log began
    proven: bool

    def step(self, ordinal: int) -> int:
        return max((self.before + ordinal - self.first_step) * self.spacing, 1)


class Sighting(NamedTuple):
    ordinal: int  # of a training dict, from 1
    epoch: float


class Anchor(NamedTuple):
    """The job stood at this step after the dict of this ordinal and, if `exact`, printed that dict there."""

    ordinal: int
    step: int
    exact: bool


@dataclass
class Evidence:
    epochs: list[Sighting]  # of the first few dicts and the last
    anchors: list[Anchor]
    resumed: int
    steps_per_epoch: tuple[float, float] | None
    logging_steps: int | None
    guess: int  # the spacing to assume if nothing fits


@dataclass
class Spacing:
    """What is known of one attempt's training dicts, and the numbering that it allows."""

    seen: int = 0
    numbered: int = 0  # of those, how many have become rows
    epochs: list[Sighting] = field(default_factory=list)
    anchors: list[Anchor] = field(default_factory=list)
    numbering: Numbering | None = None
    evaluated_at: float | None = None  # the epoch of an evaluation that has followed the last training dict
    key: str = ""  # of the hint that holds a numbering which an earlier reading found too late

    def count(self, log: Recorder, offset: int, epoch: float) -> None:
        if not self.seen:
            self.key = f"dicts at {offset}"
            self.numbering = Numbering(*log.hints[self.key]["numbering"]) if self.key in log.hints else None
        self.seen, self.evaluated_at = self.seen + 1, None
        if 0 <= epoch < 1e9:
            self.epochs = [*self.epochs[:3], Sighting(self.seen, epoch)]

    def guess(self, log: Recorder) -> None:
        """No more evidence will come, so take the likeliest numbering."""
        self._adopt(log, fit(self._evidence(log)))

    def add_anchor(self, log: Recorder, anchor: Anchor, marks: int, *, sure: bool) -> None:
        """Rows that the anchor proves wrong are read again. `marks` counts the bar's marks that await a dict."""
        self.anchors = [*self.anchors[-5:], anchor]
        best, current = fit(self._evidence(log)), self.numbering
        best = best._replace(proven=best.proven and sure)
        if current is None:
            if best.proven or not sure:
                self._adopt(log, best)
        elif best._replace(proven=current.proven) == current:
            if best.proven:
                self.numbering = best
                log.estimate("step", None)
        elif allows(best, [], [anchor], None) and not allows(current, [], [anchor], None):
            # Each reading must be corrected by a later anchor than the last was, or this would never end.
            place = [self.seen, marks, anchor.step]
            if place > log.hints.get(self.key, {}).get("place", []) and (sure or not current.proven):
                log.read_again({self.key: {"numbering": list(best), "place": place}})

    def _adopt(self, log: Recorder, numbering: Numbering) -> None:
        self.numbering, log.hints["dict spacing"] = numbering, numbering.spacing

    def _evidence(self, log: Recorder) -> Evidence:
        numbers = {key: value for key, value in log.config.items() if type(value) is int and value > 0}
        per_epoch = None
        if "steps_per_epoch" in numbers:
            per_epoch = (numbers["steps_per_epoch"] - 1.0, numbers["steps_per_epoch"] + 0.0)
        elif "num_examples" in numbers and "global_batch_size" in numbers:
            batches = numbers["num_examples"] / numbers["global_batch_size"]
            per_epoch = (math.floor(batches), math.ceil(batches))
        guess = log.hints.get("dict spacing", 1)
        return Evidence(self.epochs, self.anchors, log.loaded_step or 0, per_epoch, numbers.get("logging_steps"), guess)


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
                fits, key=lambda n: (n.first_step, sum(a.step % n.spacing > 0 for a in anchors), _oddness(n.spacing))
            )
            rivals = {n.step(ordinal) for n in fits for ordinal in (1, 2)}
            return best._replace(proven=len(rivals) <= 2 and (best.before == 0 or evidence.resumed > 0))
    numberings = _numberings(evidence, evidence.logging_steps or evidence.guess)
    return next((n for n in numberings if allows(n, evidence.epochs, [], None)), numberings[0])


def allows(
    numbering: Numbering, epochs: list[Sighting], anchors: list[Anchor], per_epoch: tuple[float, float] | None
) -> bool:
    for ordinal, step, exact in anchors:
        at = numbering.step(ordinal)
        if not at <= step < numbering.step(ordinal + 1) or (exact and at != step):
            return False
    # Some number of steps an epoch must explain every printed epoch.
    low, high = per_epoch or (0, float("inf"))
    for ordinal, epoch in epochs:
        at, slack = numbering.step(ordinal), rounding(epoch) + epoch * 0.002
        low = max(low, at / (epoch + slack))
        high = min(high, at / (epoch - slack)) if epoch > slack else high
    return low <= high


def _spacings(evidence: Evidence, anchors: list[Anchor], per_epoch: tuple[float, float] | None) -> range:
    if evidence.logging_steps:
        return range(evidence.logging_steps, evidence.logging_steps + 1)
    if anchors:
        ordinal, step, _ = anchors[-1]
        low = high = step - evidence.resumed
    elif per_epoch and evidence.epochs:
        ordinal, epoch = evidence.epochs[-1]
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
