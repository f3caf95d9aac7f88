"""Numbers the dicts of an attempt by counting them, where the bar was not redrawn for each."""

import math
from dataclasses import dataclass, field
from itertools import takewhile

from parsers.formats.huggingface.clues import Clues, rounding
from parsers.formats.huggingface.fitting import Fit, fit, steps_per_epoch
from parsers.formats.huggingface.gaps import Trail
from parsers.formats.huggingface.job import describe_job
from parsers.formats.huggingface.layouts import Numbering
from parsers.formats.huggingface.pairing import Waiting
from parsers.plugin import Recorder

_UNPINNED = "the Trainer's dicts carry no step, and the log's other lines allow more than one numbering"
_GAPS = "the log has lost some of the Trainer's dicts, so the others are placed by the bar and the learning rate"
_EVALUATION = "an evaluation between two logging steps is placed by its epoch"
_SPACING_AT = "spacing of the dicts at "


@dataclass
class Counting:
    clues: Clues = field(default_factory=Clues)
    start: int = 0  # the offset of the first training dict, under which hints are kept
    adopted: Numbering | None = None
    placed: int = 0  # training dicts that have been given a step
    trail: Trail = field(default_factory=Trail)
    placed_epoch: float | None = None  # of the latest row
    doubt: str = ""  # why the adopted numbering is an estimate
    guessed_evaluation: bool = False

    def settle(self, log: Recorder, bar_total: int | None, *, only_if_proven: bool = False) -> None:
        """Adopt the numbering that the clues give by now. If rows were made with another, read the log again."""
        best = self._fit(log, bar_total)
        if only_if_proven and not best.proven:
            return
        key, progress = f"dicts at {self.start}", self._progress()
        hint = log.hints.get(key, {"progress": []})
        if self.adopted is None:
            self.adopted = Numbering(*hint["numbering"]) if hint["progress"] >= progress else best.numbering
        # Each reading must be corrected by more clues than the last was, or this would never end.
        if best.numbering != self.adopted and progress > hint["progress"]:
            log.read_again({key: {"numbering": list(best.numbering), "progress": progress}})
        log.hints[f"{_SPACING_AT}{self.start}"] = self.adopted.spacing
        is_exact = not self.clues.seen or (best.proven and best.numbering == self.adopted)
        self.doubt = "" if is_exact else _GAPS if self.adopted.has_gaps else _UNPINNED

    def _fit(self, log: Recorder, bar_total: int | None) -> Fit:
        starts = [int(key.removeprefix(_SPACING_AT)) for key in log.hints if key.startswith(_SPACING_AT)]
        earlier = max((start for start in starts if start < self.start), default=None)
        spacing = log.hints.get(f"{_SPACING_AT}{earlier}", 0)
        return fit(self.clues, describe_job(log.config, bar_total, log.loaded_step or 0, spacing))

    def _progress(self) -> list[int]:
        clues = self.clues
        return [clues.seen, clues.stops[-1].last if clues.stops else 0, len(clues.redraws), bool(clues.ending)]

    @property
    def why_estimated(self) -> str | None:
        return self.doubt or (_EVALUATION if self.guessed_evaluation else None)

    def is_ready(self, waiting: list[Waiting]) -> bool:
        """Among gaps, a dict's step depends on how many follow it before the next frame."""
        if not (self.adopted and self.adopted.has_gaps):
            return self.adopted is not None
        return bool(self.clues.open_stop) or any(later.stop for later in waiting[1:])

    def training_step(self, waiting: list[Waiting]) -> int:
        """The step of the first waiting dict."""
        assert self.adopted is not None
        first, spacing = waiting[0], self.adopted.spacing
        self.placed, self.placed_epoch = self.placed + 1, first.values.get("epoch")
        if not self.adopted.has_gaps:
            return self.adopted.step(self.placed)
        slot = self.trail.slot + 1
        if first.stop:
            burst = [first, *takewhile(lambda later: not later.stop, waiting[1:])]
            rates = [record.values.get("lr", 0) for record in burst if "loss" in record.values]
            slot = self.trail.next_slot(first.stop, rates, spacing)
        self.trail.move_to(slot, first.values.get("lr", 0))
        return slot * spacing

    def evaluation_step(self, log: Recorder, epoch: float | None) -> int | None:
        """None if it belongs to the latest row, or if nothing says where else."""
        assert self.adopted is not None
        if epoch is None or epoch == self.placed_epoch or not 0 < epoch < 1e9:
            return None
        first, last = self._steps_of_epoch(epoch)
        first = max(first, int(log.row.get("step", 0)) + 1)
        if self.clues.seen and not self.adopted.has_gaps:
            last = min(last, self.adopted.step(self.placed + 1) - 1)
        if not first <= last < math.inf:
            return None
        ending = self.clues.ending
        shown = {step for stop in self.clues.stops for step in (stop.first, stop.last, stop.saved)}
        shown |= {ending.high} if ending and ending.stated else set()
        likely = [step for step in shown if first <= step <= last]
        self.placed_epoch = epoch
        self.guessed_evaluation |= len(likely) != 1 and last >= first + 1
        middle = (first + last) / 2
        return min(likely or [round(middle)], key=lambda step: (abs(step - middle), step))

    def _steps_of_epoch(self, epoch: float) -> tuple[float, float]:
        assert self.adopted is not None
        clues, numbering = self.clues, self.adopted
        if numbering.has_gaps:  # of all dicts, only the latest has a known step
            placed = Clues()
            placed.add_dict(self.placed_epoch or 0, 0)
            clues, numbering = placed, Numbering(self.trail.slot * numbering.spacing)
        low, high = steps_per_epoch(numbering, clues, ending=self.clues.ending)
        if low > high:  # the job stopped early
            low, high = steps_per_epoch(numbering, clues)
        slack = 0 if epoch % 1 == 0 else rounding(epoch)
        return math.ceil(low * (epoch - slack)), high * (epoch + slack)
