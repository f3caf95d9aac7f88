"""The Hugging Face Trainer's console, whose dicts carry no step.

For each dict the Trainer erases its bar and draws it again at the exact step. The dict itself may come much later,
from a buffered stdout, so the n-th such mark is paired with the n-th dict. With no bar, the spacing is worked out.
"""

import math
import re
from dataclasses import dataclass, field, replace

from parsers.formats.huggingface.bar import Setback, TrainingBar
from parsers.formats.huggingface.pairing import MOST_WAITING, Mark, Pairing, Waiting
from parsers.formats.huggingface.records import DICT_KEYS, ZERO_LOSS, as_evaluation, dict_holding
from parsers.formats.huggingface.spacing import Anchor, Spacing
from parsers.plugin import (
    SMOOTHED,
    Declared,
    Format,
    Frame,
    Level,
    Line,
    Recorder,
    Role,
    Slot,
    Values,
    frame_slots,
    literal,
    rule,
)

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
_CHECKPOINT = r"(?P<folder>\S{0,500}?)/?checkpoint-(?P<step>\d{1,12})\b"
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
    standing_advice = ZERO_LOSS
    declared_rules = (
        Declared("load", r"Continuing training from global step (?P<step>\d{1,12})"),
        Declared("load", r"Resuming training from checkpoint with epoch \d{1,9} and global step (?P<step>\d{1,12})"),
        Declared("load", rf"(?:Attempting to resume|Loading model) from {_CHECKPOINT}"),
    )

    bar: TrainingBar = field(default_factory=TrainingBar)
    pairing: Pairing = field(default_factory=Pairing)
    spacing: Spacing = field(default_factory=Spacing)
    setback: Setback | None = None
    last_dicts: list[Values] = field(default_factory=list)

    def steady(self) -> bool:
        idle = not (self.pairing.waiting or self.pairing.marks or self.spacing.numbering or self.bar.evaluating)
        return idle and (self.bar.count or 0) >= self.bar.trusted_from

    @rule("", "^", on="erase", role=Role.ERASE)
    def erase(self, log: Recorder, line: Line, match: re.Match[str]) -> bool:
        self.bar.erased = self.bar.erased or self.bar.evaluating or not self.bar.on_other_bar
        if self.setback:
            self.setback.erased = True
        return True

    @rule("%", _BAR, on="frame", cells=_bar_slots, role=Role.TICK)
    def frame(self, log: Recorder, line: Line, values: Values) -> bool:
        frame = line.frame
        assert frame is not None
        if self.bar.count is not None and not (frame.count or frame.timed or frame.nested or frame.label):
            self.setback = Setback(line.kept(), frame.total, 0)
            self._notice_restart(log, has_dict=False)
        bar, setback = self.bar, self.setback
        bar.on_other_bar = not bar.draws(log, frame, has_marks=bool(self.pairing.last_mark))
        self.setback = None
        if not bar.on_other_bar:
            self._training_frame(log, line, frame, values.get("step_time_s"))
            return True
        bar.evaluating |= frame.count == 0 and bar.count is not None
        if not (frame.nested or frame.label):
            began = setback.line if setback and setback.total == frame.total else line.kept()
            self.setback = Setback(began, frame.total, frame.count)
        return True

    def _training_frame(self, log: Recorder, line: Line, frame: Frame, step_time_s: float | None) -> None:
        bar, stood_at = self.bar, self.bar.count
        if anew := bar.move_to(frame):
            self.pairing.forget_marks()
        # A pasted log has lost the blanks that erase the bar, but still redraws it after each dict.
        redrawn = (
            bar.since_frame == 1 and frame.count == stood_at and not (self.pairing.marks or self.spacing.numbering)
        )
        if frame.count and (bar.erased or redrawn):
            self._mark(log, Mark(frame.count, step_time_s if frame.count >= bar.trusted_from else None))
        elif bar.erased:  # an evaluation before the first step
            bar.evaluating = False
        bar.erased, bar.since_frame = False, 0
        log.tick(line, frame.count, anew=anew)
        log.advise("no_loss", _ADVICE)

    def _notice_restart(self, log: Recorder, *, has_dict: bool) -> bool:
        """Start a new attempt if the setback proves to be one. A job that announces itself needs none of this."""
        setback = self.setback
        if not (setback and setback.is_restart(has_failed=log.has_failed, has_dict=has_dict)):
            return False
        log.restart(setback.line)
        if has_dict:  # the new attempt has missed the frames so far
            self.bar = TrainingBar(setback.total, setback.count, erased=setback.erased)
        return True

    def _mark(self, log: Recorder, mark: Mark) -> None:
        pairing = self.pairing
        if log.numbered_by in ("", self.name) or log.numbering_level < Level.SCRIPT:
            log.configure({"total_steps": self.bar.total}, weak=True)
        if self.bar.evaluating:
            pairing.add_eval_mark(mark.step)
            self.bar.evaluating = False
        elif pairing.add_mark(mark):
            if self.spacing.numbering and len(pairing.marks) <= 3:
                self._anchor(log, Anchor(len(pairing.marks), mark.step, exact=True))
            elif self.bar.since_frame == 1 == len(pairing.waiting):
                # The dict came between the erasing and this redraw, so older marks were some other message's.
                _, latest = pairing.expected_steps(pairing.waiting[0].values)
                pairing.marks = pairing.marks if mark.step > latest else [mark]
        self._pair(log)

    @rule("{", _DICT, cells=DICT_KEYS, role=Role.BEFORE)
    def record(self, log: Recorder, line: Line, values: Values) -> bool:
        evaluation = as_evaluation(values) if "loss" not in values else None
        if "train_loss" in values or ("train_runtime" in values and "loss" not in values):
            self._end(log, line, values)
        elif "loss" not in values and not evaluation:
            log.unreadable(line)
        else:
            self._take_dict(log, line, evaluation or values)
        return True

    @rule("{'loss': ", r"\{'loss': [^{}]*+$", fallback=True, secondary=True)
    def broken_record(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        log.unreadable(line)

    def _take_dict(self, log: Recorder, line: Line, values: Values) -> None:
        epoch, is_training = values.get("epoch", 0.0), "loss" in values
        is_copy = any(_is_copy(values, earlier, erased=self.bar.erased) for earlier in self.last_dicts)
        # Dicts that still have marks to meet, or that are the first, belong to the bar that we know.
        if is_training and self.spacing.seen and not self.pairing.marks:
            if not is_copy and self.bar.count is None and self._has_fallen(log, epoch):
                self.setback = Setback(line.kept())
            is_copy &= not self._notice_restart(log, has_dict=True)
        waiting = self.pairing.waiting
        if is_copy:
            if waiting and [waiting[-1].values] == self.last_dicts:
                waiting[-1] = waiting[-1]._replace(values=waiting[-1].values | values)
            return
        self.last_dicts = [*self.last_dicts[-3:], values] if line.prefix else [values]
        if is_training:
            self.spacing.count(log, line.offset, epoch)
        else:
            self.spacing.evaluated_at = epoch
        self.bar.since_frame += 1
        if is_training or epoch:
            log.hold_back()
        log.recognise()
        waiting.append(Waiting(values, Line("", line.number, line.offset, line.prefix, line.arrival)))
        if not self.bar.erased:
            self._pair(log)
        if len(waiting) > MOST_WAITING:
            self.close(log)

    def _has_fallen(self, log: Recorder, epoch: float) -> bool:
        """Several nodes may print their dicts slightly out of order."""
        return bool(self.spacing.epochs) and epoch < self.spacing.epochs[-1].epoch - (0 if log.has_failed else 0.011)

    def _is_opening_evaluation(self, values: Values) -> bool:
        if "loss" in values or self.spacing.numbered or self.pairing.eval_marks or values.get("epoch"):
            return False
        # An epoch of 0 may be a small one, rounded. It is a true 0 unless the bar had moved when the evaluation began.
        return "epoch" not in values or (self.bar.count is not None and not (self.bar.evaluating and self.bar.count))

    def _pair(self, log: Recorder) -> None:
        """Report the waiting dicts whose steps are known by now."""
        pairing, spacing = self.pairing, self.spacing
        while pairing.waiting:
            values = pairing.waiting[0].values
            if self._is_opening_evaluation(values):
                self._emit(log, log.loaded_step or 0)
            elif spacing.numbering:
                self._emit(log, spacing.numbering.step(spacing.numbered + 1) if "loss" in values else None)
            elif "loss" in values and pairing.marks:
                self._emit(log, *pairing.take_mark(values))
            elif "loss" in values:
                return
            elif pairing.eval_marks:
                self._emit(log, pairing.eval_marks.pop(0))
            elif pairing.paired and pairing.paired.epoch == values.get("epoch") and not self.bar.evaluating:
                self._emit(log, None)
            elif pairing.marks:
                self._emit(log, pairing.marks.pop(0).step)
            else:
                return

    def _emit(self, log: Recorder, step: int | None, step_time_s: float | None = None) -> None:
        """Report the first waiting dict. An evaluation with no step belongs to the latest row."""
        values, line = self.pairing.waiting.pop(0)
        line = replace(line, text=repr(values))
        if step is None or "loss" not in values:
            log.evaluate(line, values, step)
            return
        self.spacing.numbered += 1
        if log.step(line, step, values if step_time_s is None else values | {"step_time_s": step_time_s}):
            if step_time_s is not None:
                log.estimate("step_time_s", SMOOTHED)
            if self.spacing.numbering and not self.spacing.numbering.proven:
                log.estimate("step", "the Trainer's dicts carry no step, and no bar or checkpoint fixes it")

    def close(self, log: Recorder) -> None:
        """Number the dicts whose marks have not come."""
        pairing = self.pairing
        if self.bar.erased and self.bar.count and pairing.waiting:
            self._mark(log, Mark(self.bar.count, None))
        self._pair(log)
        while pairing.waiting and (last := pairing.paired):
            if "loss" in pairing.waiting[0].values:
                pairing.marks.append(Mark(last.step + max(last.spacing or last.step, 1), None))
                self._pair(log)
                log.estimate("step", "the last dicts have no bar beside them")
            else:
                self._emit(log, None)
        if pairing.waiting and not self.spacing.numbering:
            self.spacing.guess(log)
            self._pair(log)

    def _anchor(self, log: Recorder, anchor: Anchor, *, sure: bool = True) -> None:
        if anchor.ordinal and not self.pairing.paired:
            had_numbering = self.spacing.numbering
            self.spacing.add_anchor(log, anchor, len(self.pairing.marks), sure=sure)
            if self.spacing.numbering and not had_numbering:
                self._pair(log)

    def _end(self, log: Recorder, line: Line, values: Values) -> None:
        total = log.config.get("total_steps") or self.bar.total
        last_epoch = log.config.get("num_epochs")
        timed = values.get("train_runtime", 0) * values.get("train_steps_per_second", 0)
        if total and not (isinstance(last_epoch, int) and values.get("epoch", 0) <= last_epoch - 1):
            self._anchor(log, Anchor(self.spacing.seen, total, exact=False))
        elif 1 <= timed < 1e12:
            self._anchor(log, Anchor(self.spacing.seen, round(timed), exact=False), sure=False)
        self.close(log)
        log.recognise()
        log.finished(line)

    @rule(
        ("Saving model checkpoint to", "Saving model checkpoint: "),
        rf"Saving model checkpoint(?: to|:) {_CHECKPOINT}",
    )
    def saving(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        step, spacing = int(match["step"]), self.spacing
        if self.bar.count is None and spacing.epochs and all(anchor.step != step for anchor in spacing.anchors):
            # A dict, an evaluation and a save in one epoch, at a round step, are taken to be of one step.
            exact = spacing.evaluated_at == spacing.epochs[-1].epoch > 0 and step % 5 == 0
            self._anchor(log, Anchor(spacing.seen, step, exact))
        if "checkpoint to" in match[0]:
            log.saving(line, step, match["folder"])

    @rule(tuple(SETTINGS), rf"(?:^|  )({'|'.join(SETTINGS)})(?: \([^()]{{1,60}}\))? = ([\d,]{{1,26}})")
    def setting(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        # An evaluation prints its own number of examples.
        log.configure({SETTINGS[match[1]]: literal(match[2])}, weak=match[1] == "Num examples")
        if match[1] == "Total optimization steps":
            log.recognise()
            log.advise("no_steps", _ADVICE.replace("The bar advances but no", "No"))

    @rule(
        ("_steps=", "learning_rate=", "_type=", "output_dir=", "16=", "seed="),
        r"^(logging_steps|learning_rate|lr_scheduler_type|warmup_steps|output_dir|bf\d\d|fp\d\d|seed)=(\S{1,300}),$",
    )
    def argument(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        log.configure({match[1]: literal(match[2])}, weak=True)
