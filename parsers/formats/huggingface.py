"""The Hugging Face Trainer's console, whose dicts carry no step.

For each dict the Trainer erases its bar and draws it again at the exact step. The dict itself may come much later,
from a buffered stdout, so the n-th such mark is paired with the n-th dict. With no bar, the spacing is worked out.
"""

import math
import re
from dataclasses import dataclass, field
from typing import Any

from parsers.engine.counting import SMOOTHED
from parsers.engine.recorder import UNREADABLE, Recorder
from parsers.engine.rules import Format, Level, Role, rule
from parsers.formats.huggingface_files import DICT_KEYS, as_evaluation, dict_holding
from parsers.formats.huggingface_spacing import Evidence, Numbering, allows, fit, rounding
from parsers.model.config import literal
from parsers.model.records import ReadAgain
from parsers.model.schema import Values
from parsers.text.cells import Slot, frame_slots
from parsers.text.lines import Frame, Line

SETTINGS = {
    "Num examples": "num_examples",
    "Num Epochs": "num_epochs",
    "Num update steps per epoch": "steps_per_epoch",
    "Instantaneous batch size per device": "per_device_train_batch_size",
    "Total train batch size": "global_batch_size",
    "Gradient Accumulation steps": "gradient_accumulation_steps",
    "Total optimization steps": "total_steps",
    "Number of trainable parameters": "trainable_parameters",
}
_OWN_STEP = "step|iter|iteration|current_steps|global_step|global_step/max_steps"
_DICT = dict_holding(r"""learning_rate['"]: [^{}]*?epoch|eval_[^'"]{0,80}(?:loss|runtime)|train_runtime""", _OWN_STEP)
_BAR = r"^(?:(?:Train|Training|Val|Eval|Evaluating):)? *\d{1,3}%(?!.*loss)"
_MOST_WAITING, _MOST_MARKS = 256, 20_000
_RATE_MEMORY = 20  # steps until tqdm's smoothed rate has forgotten the jump of a resume
_ADVICE = (
    "The bar advances but no loss arrives. Set PYTHONUNBUFFERED=1 if the output is redirected, keep stdout as well as "
    "stderr, and lower --logging_steps (500 by default)."
)


def _bar_slots(line: Line, match: re.Match[str]) -> list[Slot]:
    assert line.frame is not None
    return frame_slots(line.frame)


def _is_copy(values: Values, earlier: Values, *, erased: bool) -> bool:
    """Older versions print each dict on every node, and LLaMA-Factory logs one of its own, rounded otherwise."""
    name = "loss" if "loss" in values else "eval_loss"
    if values.keys() == earlier.keys():
        return not erased and bool(values.get(name)) and values == earlier
    same_loss = math.isclose(values.get(name, math.nan), earlier.get(name, math.nan), rel_tol=6e-4, abs_tol=1e-4)
    same_epoch = math.isclose(values.get("epoch", 0), earlier.get("epoch", 0), rel_tol=6e-4, abs_tol=0.0051)
    return same_loss and same_epoch and math.isclose(values.get("lr", 0), earlier.get("lr", 0), rel_tol=6e-4)


@dataclass
class Trainer(Format):
    name = "huggingface"
    about = "The Hugging Face Trainer's console and trainer_state.json; LLaMA-Factory; ms-swift"
    level = Level.TRAINER

    # The training bar.
    total: int | None = None
    count: int | None = None
    trusted_from: int = 0
    on_other_bar: bool = False
    evaluating: bool = False
    erased: bool = False
    since_frame: int = 0  # dicts since its last frame
    # The plain bar that is being drawn instead: its first line and offset, total, count, and whether it was erased.
    rival: list[Any] | None = None
    # Marks as [step, seconds a step], and dicts as [values, line, offset, arrival], each waiting for the other.
    marks: list[list[Any]] = field(default_factory=list)
    eval_marks: list[int] = field(default_factory=list)
    waiting: list[list[Any]] = field(default_factory=list)
    last_mark: int = 0
    last_dicts: list[Values] = field(default_factory=list)
    paired: list[float] = field(default_factory=list)  # step, epoch and spacing of the last dict that met its mark
    # What is known of the dicts that no mark has numbered.
    seen: int = 0
    epochs: list[list[float]] = field(default_factory=list)
    anchors: list[list[int]] = field(default_factory=list)
    numbering: list[Any] | None = None
    numbered: int = 0
    evaluated_at: float | None = None
    key: str = ""

    def steady(self) -> bool:
        idle = not (self.waiting or self.marks or self.numbering or self.evaluating)
        return idle and (self.count or 0) >= self.trusted_from

    @rule("", "^", on="erase", role=Role.ERASE)
    def erase(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        self.erased = self.erased or self.evaluating or not self.on_other_bar
        if self.rival:
            self.rival[-1] = True

    @rule("%", _BAR, on="frame", cells=_bar_slots, role=Role.TICK)
    def bar(self, log: Recorder, line: Line, values: Values) -> None:
        frame = line.frame
        assert frame is not None
        opens = not (frame.count or frame.timed or frame.nested or frame.label)
        if opens and self.count is not None and log.has_failed:
            log.start_anew(line)
        self.on_other_bar = not self._is_training_bar(log, frame)
        began = self.rival[:2] if self.rival and self.rival[2] == frame.total else [line.number, line.offset]
        plain = self.on_other_bar and not (frame.nested or frame.label)
        self.rival = [*began, frame.total, frame.count, False] if plain else None
        if self.on_other_bar:
            self.evaluating |= frame.count == 0 and self.count is not None
            return
        anew = frame.total != self.total or (not frame.timed and bool(self.count))
        if anew:
            self.marks, self.eval_marks, self.last_mark, self.evaluating = [], [], 0, False
        elif self.count == 0 and frame.count > 1:
            self.trusted_from = frame.count + _RATE_MEMORY
        redrawn = self.since_frame == 1 and frame.count == self.count and not self.marks
        self.total, self.count = frame.total, frame.count
        if frame.count and (self.erased or (redrawn and not self.numbering)):
            self._mark(log, frame.count, values.get("step_time_s") if frame.count >= self.trusted_from else None)
        elif self.erased and not frame.count:  # an evaluation before the first step
            self.evaluating = False
        self.erased, self.since_frame = False, 0
        log.tick(line, frame.count, anew=anew)
        log.attempt.advice["no_loss"] = _ADVICE

    def _follow_rival(self, log: Recorder) -> None:
        """Only a training bar is erased for a training dict, so another job has begun, with nothing to announce it."""
        assert self.rival is not None
        number, offset, total, count, _ = self.rival
        if self.seen and not self.marks and 0 < count < (total or 0):  # else a buffer's burst, in an evaluation
            log.start_anew(Line("", number, offset))
            self.total, self.count, self.erased = total, count, True

    def _is_training_bar(self, log: Recorder, frame: Frame) -> bool:
        if frame.nested or frame.label.startswith(("Val", "Eval")) or log.attempt.finished:
            return False
        if frame.total == self.total or self.total is None:
            return True
        # The first plain bar may have been one that loads data.
        planned = log.attempt.config.get("total_steps")
        return frame.total == planned or (not self.last_mark and (self.count == self.total or self.erased))

    def _mark(self, log: Recorder, step: int, seconds: float | None) -> None:
        if log.progress.numbered_by in ("", self.name) or log.attempt.level < Level.SCRIPT:
            log.configure({"total_steps": self.total}, weak=True)
        if self.evaluating:
            self.eval_marks, self.evaluating = [*self.eval_marks[-_MOST_WAITING:], step], False
        elif step > self.last_mark and len(self.marks) < _MOST_MARKS:
            self.marks.append([step, seconds])
            self.last_mark = step
            if self.numbering and len(self.marks) <= 3:
                self._anchor(log, len(self.marks), step, exact=True)
            elif self.since_frame == 1 == len(self.waiting) and not self._is_late(self.waiting[0][0], step):
                self.marks = self.marks[-1:]  # unbuffered: older marks were some other message's
        self._pair(log)

    @rule("{", _DICT, cells=DICT_KEYS, role=Role.BEFORE)
    def record(self, log: Recorder, line: Line, values: Values) -> None:
        if "train_loss" in values or ("train_runtime" in values and "loss" not in values):
            self._end(log, line, values)
            return
        evaluation = as_evaluation(values) if "loss" not in values else None
        if "loss" not in values and not evaluation:
            log.problem(UNREADABLE, line)
            return
        values = evaluation or values
        epoch = values.get("epoch", 0.0)
        if not evaluation and self.rival and self.rival[-1]:
            self._follow_rival(log)
        if any(_is_copy(values, earlier, erased=self.erased) for earlier in self.last_dicts):
            if self.waiting and self.waiting[-1][0] == self.last_dicts[-1] and len(self.last_dicts) == 1:
                self.waiting[-1][0] = self.last_dicts[-1] | values
            return
        self.last_dicts = [*self.last_dicts[-3:], values] if line.prefix else [values]
        if evaluation:
            self.evaluated_at = epoch
        else:
            self._count(log, line, epoch)
        self.since_frame += 1
        log.progress.begun |= bool(epoch or not evaluation)
        log.recognise()
        self.waiting.append([values, line.number, line.offset, line.arrival, line.prefix])
        if not self.erased:
            self._pair(log)
        if len(self.waiting) > _MOST_WAITING:
            self.close(log)

    @rule("{'loss': ", r"\{'loss': [^{}]*+$", fallback=True)
    def broken_record(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        log.problem(UNREADABLE, line)

    def _count(self, log: Recorder, line: Line, epoch: float) -> None:
        if self.epochs and epoch < self.epochs[-1][1] - (0 if log.has_failed else 0.011) and self.count is None:
            self.close(log)  # the job started again, with nothing to announce it
            self.seen, self.numbered, self.epochs, self.anchors, self.numbering = 0, 0, [], [], None
        if not self.seen:
            self.key = f"dicts at {line.offset}"
            self.numbering = log.hints[self.key][0] if self.key in log.hints else None
        self.seen, self.evaluated_at = self.seen + 1, None
        if 0 <= epoch < 1e9:
            self.epochs = [*self.epochs[:3], [self.seen, epoch]]

    def _expected(self, values: Values) -> tuple[float, float]:
        """The steps between which a dict's epoch puts it, going by the last pair."""
        epoch = values.get("epoch", 0)
        if not self.paired or self.paired[1] <= rounding(self.paired[1]):
            return 0, math.inf
        step, known, _ = self.paired
        return (
            0.98 * step * (epoch - rounding(epoch)) / (known + rounding(known)),
            1.02 * step * (epoch + rounding(epoch)) / (known - rounding(known)),
        )

    def _is_late(self, values: Values, step: int) -> bool:
        return len(self.marks) > 1 and step > self._expected(values)[1]

    def _is_opening_evaluation(self, values: Values) -> bool:
        if "loss" in values or self.numbered or self.eval_marks or values.get("epoch"):
            return False
        # An epoch of 0 may only be rounded, but then the bar has moved on, or there is none.
        return "epoch" not in values or (self.count is not None and not (self.evaluating and self.count))

    def _pair(self, log: Recorder) -> None:
        while self.waiting:
            values = self.waiting[0][0]
            if self._is_opening_evaluation(values):
                self._emit(log, log.attempt.loaded or 0, None)
            elif self.numbering:
                self.numbered += "loss" in values
                self._emit(log, Numbering(*self.numbering).step(self.numbered) if "loss" in values else None, None)
            elif "loss" not in values:
                same_step = self.paired and self.paired[1] == values.get("epoch") and not self.evaluating
                if not (self.eval_marks or same_step or self.marks):
                    return
                self._emit(
                    log,
                    self.eval_marks.pop(0) if self.eval_marks else None if same_step else self.marks.pop(0)[0],
                    None,
                )
            elif self.marks:
                while len(self.marks) > 1 and self.marks[0][0] < self._expected(values)[0]:
                    del self.marks[0]
                step, seconds = self.marks.pop(0)
                self.paired = [step, values.get("epoch", 0), step - self.paired[0] if self.paired else 0]
                self.numbered += 1
                self._emit(log, step, seconds)
            else:
                return

    def _emit(self, log: Recorder, step: int | None, seconds: float | None) -> None:
        values, number, offset, arrival, prefix = self.waiting.pop(0)
        line = Line(repr(values), number, offset, prefix, arrival)
        if step is None or "loss" not in values:
            log.evaluate(line, values, step)
        elif log.step(line, step, values if seconds is None else values | {"step_time_s": seconds}):
            if seconds is not None:
                log.attempt.estimated["step_time_s"] = SMOOTHED
            if self.numbering and not self.numbering[3]:
                log.attempt.estimated["step"] = "the Trainer's dicts carry no step, and no bar or checkpoint fixes it"

    def close(self, log: Recorder) -> None:
        """Number the dicts whose marks have not come."""
        if self.erased and self.count and self.waiting:
            self._mark(log, self.count, None)
        self._pair(log)
        while self.waiting and self.paired:
            step, _, spacing = self.paired
            if "loss" in self.waiting[0][0]:
                self.marks.append([int(step + max(spacing or step, 1)), None])
                self._pair(log)
                log.attempt.estimated["step"] = "the last dicts have no bar beside them"
            else:
                self._emit(log, None, None)
        if self.waiting and not self.numbering:
            self.numbering = list(fit(self._evidence(log)))
            log.hints["dict spacing"] = self.numbering[0]
            self._pair(log)

    def _evidence(self, log: Recorder) -> Evidence:
        numbers = {key: value for key, value in log.attempt.config.items() if type(value) is int and value > 0}
        per_epoch = None
        if "steps_per_epoch" in numbers:
            per_epoch = (numbers["steps_per_epoch"] - 1.0, numbers["steps_per_epoch"] + 0.0)
        elif "num_examples" in numbers and "global_batch_size" in numbers:
            batches = numbers["num_examples"] / numbers["global_batch_size"]
            per_epoch = (math.floor(batches), math.ceil(batches))
        guess = log.hints.get("dict spacing", 1)
        return Evidence(
            self.epochs, self.anchors, log.attempt.loaded or 0, per_epoch, numbers.get("logging_steps"), guess
        )

    def _anchor(self, log: Recorder, ordinal: int, step: int, *, exact: bool = False, sure: bool = True) -> None:
        """The job stood at `step` after the dict of this ordinal. Rows that this proves wrong are read again."""
        if self.paired or not ordinal:
            return
        self.anchors = [*self.anchors[-5:], [ordinal, step, exact]]
        best = fit(self._evidence(log))
        best = best._replace(proven=best.proven and sure)
        if not self.numbering:
            if best.proven or not sure:
                self.numbering, log.hints["dict spacing"] = list(best), best.spacing
                self._pair(log)
            return
        current = Numbering(*self.numbering)
        if best[:3] == current[:3]:
            if best.proven:
                self.numbering = list(best)
                log.attempt.estimated.pop("step", None)
        elif not allows(current, [], self.anchors[-1:], None) and allows(best, [], self.anchors[-1:], None):
            place = [self.seen, len(self.marks), step]
            if place > log.hints.get(self.key, [None, []])[1] and (sure or not current.proven):
                raise ReadAgain(log.hints | {self.key: [list(best), place]})

    def _end(self, log: Recorder, line: Line, values: Values) -> None:
        total = log.attempt.config.get("total_steps") or self.total
        last_epoch = log.attempt.config.get("num_epochs")
        timed = values.get("train_runtime", 0) * values.get("train_steps_per_second", 0)
        if total and not (isinstance(last_epoch, int) and values.get("epoch", 0) <= last_epoch - 1):
            self._anchor(log, self.seen, total)
        elif 1 <= timed < 1e12:
            self._anchor(log, self.seen, round(timed), sure=False)
        self.close(log)
        log.recognise()
        log.finished(line)

    @rule(
        ("Saving model checkpoint to", "Saving model checkpoint: "),
        r"Saving model checkpoint(?: to|:) (\S{0,500}?)/?checkpoint-(\d{1,12})\b",
    )
    def saving(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        step = int(match[2])
        if self.count is None and self.epochs and step not in [anchor[1] for anchor in self.anchors]:
            self._anchor(log, self.seen, step, exact=self.evaluated_at == self.epochs[-1][1] > 0 and step % 5 == 0)
        if "checkpoint to" in match[0]:
            log.saving(line, step, match[1])

    @rule(
        "global step ",
        r"(?:Continuing training from|Resuming training from checkpoint with epoch \d{1,9} and) global step (\d{1,12})",
    )
    def loaded(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        log.loaded(line, int(match[1]))

    @rule(
        ("Attempting to resume from", "Loading model from"),
        r"(?:resume|model) from (\S{0,500}?)/?checkpoint-(\d{1,12})\b",
    )
    def loading(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        log.loaded(line, int(match[2]), match[1])

    @rule(tuple(SETTINGS), rf"(?:^|  )({'|'.join(SETTINGS)})(?: \([^()]{{1,60}}\))? = ([\d,]{{1,26}})")
    def setting(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        # An evaluation prints its own number of examples.
        log.configure({SETTINGS[match[1]]: literal(match[2])}, weak=match[1] == "Num examples")
        if match[1] == "Total optimization steps":
            log.recognise()
            log.attempt.advice["no_steps"] = _ADVICE.replace("The bar advances but no", "No")

    @rule(
        ("_steps=", "learning_rate=", "_type=", "output_dir=", "16=", "seed="),
        r"^(logging_steps|learning_rate|lr_scheduler_type|warmup_steps|output_dir|bf\d\d|fp\d\d|seed)=(\S{1,300}),$",
    )
    def argument(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        log.configure({match[1]: literal(match[2])}, weak=True)
