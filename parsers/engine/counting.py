"""Running totals from counters that start again each epoch: in printed lines, and in tqdm bars."""

from dataclasses import dataclass, field

from parsers.engine.format import Format
from parsers.engine.recorder import Recorder
from parsers.model.schema import Values
from parsers.text.lines import Line

SMOOTHED = "the progress bar's smoothed rate"
EPOCH_AS_STEP = "the log gives no step count, so the step is the epoch's number"


def _keep_last(items: dict[str, int], key: str, value: int, most: int) -> None:
    items[key] = value
    if len(items) > most:
        del items[next(iter(items))]


@dataclass
class EpochCounter(Format):
    """Steps from lines whose count starts again in each epoch."""

    epoch: float | None = None
    printed: int = 0  # the latest count
    gap: int = 1  # between the last two counts
    base: int = 0  # the steps before this epoch
    bases: dict[str, int] = field(default_factory=dict)  # the same for earlier epochs, to which a resume may return
    unsure: bool = False  # an epoch's last steps may not have been printed

    def running(self, count: int, epoch: float | None, length: int | None = None, first: int | None = None) -> int:
        """The steps before this epoch, plus `count`.

        `first`, the number of the first epoch, is given where the count is known to start again in each.
        """
        if epoch is not None and epoch != self.epoch:
            if length and first is not None:
                self.base = int(epoch - first) * length
            elif self.epoch is None:
                self.unsure = first is not None and epoch > first
            elif epoch < self.epoch:
                self.base = self.bases.get(str(epoch), 0)
            elif count <= self.printed:
                self.unsure |= not length and self.gap > 1
                self.base += length or self.printed + (count == 0)
            _keep_last(self.bases, str(epoch), self.base, 100)
        elif count > self.printed:
            self.gap = count - self.printed
        self.epoch, self.printed = epoch, count
        return self.base + count

    def report(self, log: Recorder, line: Line, step: int, values: Values, *, skipped: bool = False) -> bool:
        made = log.step(line, step, values, skipped=skipped)
        if made and self.unsure:
            log.estimate("step", "the count restarts each epoch, and the log does not give every epoch's length")
        return made


@dataclass
class BarCounter(Format):
    """Rows from a bar whose postfix holds the loss.

    Most scripts set the postfix and then move the count, so the first frame that shows a count has its values. Where
    the first loss appears only in a redraw of count 1, the script moves the count first, and the redraw has them.
    """

    counts: dict[str, int] = field(default_factory=dict)  # the latest of each recent bar
    bar_epoch: int | None = None
    bar_total: int = 0
    bar_count: int = 0
    bar_base: int = 0
    shown: str = ""  # the latest postfix
    taken: str = ""  # the latest postfix that made a row
    redrawn: bool = False  # the latest frame repeated the count before it
    counts_first: bool | None = None

    def steady(self) -> bool:
        return not self.counts_first

    def bar_step(self, line: Line, epoch: int | None, first_epoch: int) -> int:
        """The running step at which a training bar stands."""
        frame = line.frame
        assert frame is not None
        if epoch is None:
            if frame.count < self.bar_count:
                self.bar_base = self.bar_base + self.bar_count if self.bar_count >= self.bar_total else 0
        elif self.bar_epoch is not None and epoch == self.bar_epoch + 1:
            self.bar_base += self.bar_total or self.bar_count
        elif epoch != self.bar_epoch:
            self.bar_base = max(epoch - first_epoch, 0) * (frame.total or 0)
        self.bar_epoch, self.bar_total, self.bar_count = epoch, frame.total or 0, frame.count
        return self.bar_base + frame.count

    def read_bar(self, log: Recorder, line: Line, values: Values, epoch: int | None, first_epoch: int) -> None:
        frame = line.frame
        assert frame is not None
        key = f"{frame.label}|{frame.total}"
        is_new, was_redrawn, before = self.counts.get(key) != frame.count, self.redrawn, self.shown
        _keep_last(self.counts, key, frame.count, 4)
        if "loss" not in values:
            return
        self.redrawn, self.shown = not is_new, frame.postfix
        step = self.bar_step(line, epoch, first_epoch)
        numbers_itself = "_own_step" in values
        if self.counts_first is None:
            self.counts_first = frame.count == 1 and frame.timed and not is_new and not numbers_itself
        if self.counts_first:
            is_row = (not is_new or frame.postfix != before) and step != log.last_step
        else:
            is_row = is_new and (frame.postfix != self.taken or (was_redrawn and not numbers_itself))
        if not frame.timed:
            return
        if is_row and log.step(line, step, values if epoch is None else values | {"epoch": epoch}):
            self.taken = frame.postfix
            log.estimate("step_time_s", SMOOTHED)
        log.tick(line, step)
