"""Makes rows of the general reader's step lines and validations, and keeps a stray line from rewinding the run."""

import re
from dataclasses import dataclass, field

from parsers.formats.generic.course import BareTimes, Course, StepLine
from parsers.formats.generic.keys import Loss, is_evaluation
from parsers.formats.generic.line import Reading
from parsers.plugin import METRICS, STAGE, EpochCounter, Level, Line, Recorder, Values

STRAY = "read like a step but did not fit the steps around, and gave no row"
_BARE_TIME = "the line's `time`, taken to be one step's and not the interval's"
_NO_STEP_TIME, _ASIDES = "time is no step's", "layouts that interrupt the steps"
_EPOCH = re.compile(r"(?i)\bepoch[ :=\[#]{1,4}(\d{1,9})")
_NEW_START_S = 60  # a step that comes again so much later is no other rank's


@dataclass
class Steps(EpochCounter):
    course: Course = field(default_factory=Course)
    times: BareTimes = field(default_factory=BareTimes)
    renames_time: bool = False
    resume: tuple[Line, int | None, str | None] | None = None  # before the first step
    # A validation with no step, which waits for the next row if the script validates before its steps.
    waiting: tuple[Line, Values] | None = None
    validates_first: bool = False
    # For lines that name no epoch: the latest that another line spoke of, and how often the count began anew after one.
    spoken_epoch: int | None = None
    is_between_epochs: bool = False
    implied_epoch: int | None = None

    def steady(self) -> bool:
        return (
            not (self.course.held or self.times.is_open or self.renames_time or self.waiting or self.is_between_epochs)
            and super().steady()
        )

    def offer(self, log: Recorder, new: StepLine) -> None:
        """Make a row of the line, unless it would upset the count: then the next line must bear it out."""
        if log.numbering_level > Level.SCRIPT:
            return
        new = new if new.epoch is not None else self._with_implied_epoch(log, new)
        if new.layout in log.hints.get(_ASIDES, []) or self._is_inner_loop(log, new):
            log.problem(STRAY, new.line)
            return
        self._notice_interruption(log, new)
        held, self.course.held = self.course.held, None
        if held and new.is_like(held) and (new.epoch, new.printed) == (held.epoch, held.printed):
            self.course.held = held  # another rank's copy
        elif held and self._bears_out(log, new, held):
            self._turn(log, held)
            self._take(log, new)
        else:
            if held:
                log.problem(STRAY, held.line)
            if not self._upsets(log, new):
                self._take(log, new)
            elif _has_ended(log):
                self._turn(log, new)
            else:
                self.course.held = new._replace(line=new.line.kept())
        log.hold_back()

    def hear_of_epoch(self, text: str) -> None:
        if found := _EPOCH.search(text):
            epoch, before = int(found[1]), self.spoken_epoch
            self.is_between_epochs = before is None or epoch > before or (epoch == before and self.is_between_epochs)
            self.spoken_epoch = epoch

    def _with_implied_epoch(self, log: Recorder, new: StepLine) -> StepLine:
        latest = self.course.latest
        is_next = latest and new.is_like(latest) and new.total == latest.total and new.printed < latest.printed
        if is_next and self.is_between_epochs and not _has_ended(log):
            self.epoch = self.implied_epoch or 0
            self.implied_epoch = int(self.epoch) + 1
            log.unset("total_steps")  # it was an epoch's
        self.is_between_epochs = False
        return new._replace(epoch=self.implied_epoch)

    def step_of(self, log: Recorder, new: StepLine) -> int:
        return self.peek(new.printed, new.epoch, new.total, log.hints.get("first epoch") if new.total else None)

    def _is_inner_loop(self, log: Recorder, new: StepLine) -> bool:
        """A count out of another total within one epoch, such as a validation's that does not say what it is."""
        latest = self.course.latest
        if not (latest and latest.total and new.total) or _has_ended(log):
            return False
        in_epochs = bool(self.base) or "epoch" not in new.values
        return new.total != latest.total and new.epoch is not None and new.epoch == latest.epoch and in_epochs

    def _upsets(self, log: Recorder, new: StepLine) -> bool:
        latest, step, last = self.course.latest, self.step_of(log, new), log.last_step
        if last is None:
            return False
        if latest is None:  # an engine has numbered the steps so far
            return log.numbering_level == Level.ENGINE and step < (log.first_step or 0) < last
        if step > last:
            return not new.is_like(latest) and self.course.is_leap(step - last)
        if not new.is_like(latest) or new.total != latest.total:
            return step < last
        then, now = latest.line.time(), new.line.time()
        is_later = then is not None and now is not None and now - then > _NEW_START_S * 1e6
        return (is_later and step < last) or log.would_restart(new.line, step, new.values)

    def _bears_out(self, log: Recorder, new: StepLine, held: StepLine) -> bool:
        if not (new.is_like(held) and new.total == held.total and new.goes_on_from(held)):
            return False
        latest, step, last = self.course.latest, self.step_of(log, new), log.last_step or 0
        near = step - self.step_of(log, held) <= self.course.gap
        return step <= last or near or latest is None or not new.is_like(latest)

    def _turn(self, log: Recorder, new: StepLine) -> None:
        """The count has truly moved to this line. If it starts over with another layout or total, so does a stage."""
        latest, step, last = self.course.latest, self.step_of(log, new), log.last_step or 0
        if latest is None or step > last or log.is_resuming:
            self._take(log, new)
            return
        differs = not new.is_like(latest) or new.total != latest.total
        is_stage = differs and step <= max(log.first_step or 0, self.course.gap, 1) and not log.has_failed
        if not new.is_like(latest) and not log.has_failed:
            log.hints["interrupted"] = [latest.layout, latest.epoch or 0, latest.printed, self.course.gap, new.layout]
        counter = {} if is_stage else {name: getattr(self, name) for name in ("epoch", "printed", "base", "bases")}
        log.restart(new.line)
        vars(self).update(counter)
        if is_stage:
            log.hints.pop("first epoch", None)
            log.launch(new.line, STAGE)
        self._take(log, new)

    def _notice_interruption(self, log: Recorder, new: StepLine) -> None:
        """If the earlier layout goes on where it stopped, what came between was no stage but another loop."""
        if not (interrupted := log.hints.get("interrupted")) or new.layout != interrupted[0]:
            return
        _, epoch, count, gap, between = log.hints.pop("interrupted")
        same_epoch = (new.epoch or 0) == epoch and 0 < new.printed - count <= 2 * max(gap, 1)
        if same_epoch or (new.epoch or 0) == epoch + 1:
            log.read_again({_ASIDES: [*log.hints.get(_ASIDES, []), between]})

    def _take(self, log: Recorder, new: StepLine) -> None:
        latest, last, row, values = self.course.latest, log.last_step, log.row, dict(new.values)
        if latest and new.loss == Loss.UNKNOWN > latest.loss:
            values.pop("loss", None)  # some part of the loss, on a line of its own
        step = self.running(new.printed, new.epoch, new.total, log.hints.get("first epoch") if new.total else None)
        if new.total and self.base and new.epoch is not None:  # for the attempts to come
            log.hints.setdefault("first epoch", int(new.epoch) - self.base // new.total)
        if new.bare_time and "step_time_s" in values:
            self._check_time(log, step, new, values)
        if latest is None:
            self._open(log, step)
        replaces = latest and row.get("step") == step and "loss" in values and new.has_better_loss(latest)
        if not self.report(log, new.line, step, values):
            return
        if replaces:
            log.attach(new.line, {"loss": values["loss"]}, replace=True)
        if self.waiting:
            log.attach(*self.waiting)
        if new.trainer:
            log.recognise(rows=True, trainer=new.trainer)
        if new.epoch is None:
            log.configure({"total_steps": new.total})
        if step != last or replaces or latest is None:
            self.course.latest = new._replace(line=new.line.kept())
        self.waiting, self.is_between_epochs = None, False
        self.course.gap = step - last if latest and last is not None and step > last else self.course.gap

    def _open(self, log: Recorder, step: int) -> None:
        """Before the first row, settle what came before it."""
        if self.resume and step > 1:
            line, loaded, folder = self.resume
            log.loaded(line, loaded if loaded is not None and loaded <= step else None, folder)
        self.validates_first = self.waiting is not None and step == 0
        if self.waiting and not self.validates_first:
            if not self.resume or log.loaded_step is not None:
                log.evaluate(*self.waiting, 0)
            self.waiting = None
        self.resume = None

    def _check_time(self, log: Recorder, step: int, new: StepLine, values: Values) -> None:
        self.renames_time = _NO_STEP_TIME in log.hints
        if self.renames_time:
            values["time_s"] = values.pop("step_time_s")
            return
        is_decided = self.times.add(step, values["step_time_s"], new.line.time())
        if (is_decided and self.times.is_no_step_time()) or (self.times.may_be_an_intervals and not new.time_has_unit):
            log.read_again({_NO_STEP_TIME: True})
        if self.times.may_be_an_intervals:
            log.estimate("step_time_s", _BARE_TIME)

    def validation(self, log: Recorder, line: Line, values: Values, reading: Reading) -> None:
        count, total, latest, last = values.get("step"), values.get("_total"), self.course.latest, log.last_step
        results = {
            f"eval/{name}" if reading.is_evaluation and not is_evaluation(name) else name: value
            for name, value in values.items()
            if name == "eval_loss" or not (name in METRICS or name in ("step", "timestamp") or name[0] == "_")
        }
        if count is None and (self.validates_first or last is None):
            self.waiting = line.kept(), (self.waiting[1] if self.waiting else {}) | results
        elif count is None or (latest and self._is_other_counter(latest, reading, self.base + count - (last or 0))):
            log.evaluate(line, results)
        elif last is None:
            # Before any step, `Validation 3/50` counts batches.
            if not (reading.is_evaluation and total and count) and log.numbering_level <= Level.SCRIPT:
                log.evaluate(line, results, count)
                log.recognise(trainer=reading.trainer.name if reading.trainer else None)
                log.configure({"total_steps": total and int(total)})
        # A count below the training step, or out of another total, is of validation batches.
        elif total in (None, latest and latest.total) and self.base + count >= last:
            log.evaluate(line, results, self.base + count)
        elif total and count == total and reading.trainer:  # their last line holds the mean
            log.evaluate(line, results)

    def _is_other_counter(self, latest: StepLine, reading: Reading, ahead: float) -> bool:
        return reading.ranks["step"] != latest.counter and ahead > 2 * max(self.course.gap, 1)

    def close(self, log: Recorder) -> None:
        if held := self.course.held:
            log.problem(STRAY, held.line)
        if self.waiting and self.course.latest:
            log.evaluate(*self.waiting)
        if self.times.is_open and self.times.is_no_step_time():
            log.read_again({_NO_STEP_TIME: True})


def _has_ended(log: Recorder) -> bool:
    return log.has_failed or log.has_finished or log.is_resuming
