"""NeMo, which trains Megatron models under Lightning: a bar in version 1, a line of cells in version 2."""

import re
from dataclasses import dataclass

from parsers.plugin import (
    Declared,
    Format,
    Level,
    Line,
    Recorder,
    Table,
    Values,
    rule,
)

KEYS = Table(
    {
        "global_step": "step",
        "reduced_train_loss": "loss",
        "loss": "smoothed_loss",
        "train_step_timing in s": "step_time_s",
        "train_step_timing": "step_time_s",
        "val_loss": "_validation",
        "v_num": None,
    }
)
_ROUNDED = re.compile(r"(global_step|consumed_samples)=[\d.]+e\+")


@dataclass
class NeMo(Format):
    name = "megatron"
    level = Level.TRAINER

    declared_rules = (
        Declared("saving", r"global step (?P<step>\d{1,12}): .{0,200}saving model to '(?P<folder>[^']{1,500})/"),
        Declared("load", r"Restored all states from the checkpoint (?:file )?at (?:(?P<folder>\S*)/)?"),
        Declared("finish", r"`Trainer\.fit` stopped: "),
    )

    validation: float | None = None
    shown: str = ""

    @rule(
        "Training epoch",
        r"Training epoch (?P<epoch>\d{1,9}), iteration (?P<_in_epoch>\d{1,12})/(?P<_total>\d{1,12}) \|(?P<cells>.*)",
        cells=KEYS,
    )
    def line(self, log: Recorder, line: Line, values: Values) -> None:
        self._validate(log, line, values)
        step = values.get("step", values["_in_epoch"])
        if values["epoch"] == 0:
            step = values["_in_epoch"]  # exact, where global_step has four digits
        if log.step(line, step, values):
            log.configure({"total_steps": values["_total"] + 1, "global_batch_size": values.get("global_batch_size")})
            if step > values["_total"] + 1:  # so the total is the length of an epoch, not of the run
                log.unset("total_steps")

    @rule("reduced_train_loss=", "^.*reduced_train_loss=", on="frame")
    def bar(self, log: Recorder, line: Line, match: re.Match[str]) -> bool:
        assert line.frame is not None
        postfix = line.frame.postfix
        values = KEYS.read(postfix)
        self._validate(log, line, values)
        shown = re.sub(r", val_loss=[^,]*", "", postfix)
        if shown == self.shown or "step" not in values:
            return True
        self.shown, rounded, last = shown, _ROUNDED.findall(postfix), log.last_step
        if "consumed_samples" in rounded:
            values.pop("consumed_samples", None)
        if "global_step" not in rounded:
            log.step(line, values["step"], values)
        elif last is not None:
            # tqdm prints every step near a thousand as 1e+3, so these are counted.
            log.step(line, last + 1, values)
        return True

    def _validate(self, log: Recorder, line: Line, values: Values) -> None:
        """The latest validation loss is repeated on every line; when it changes, it belongs to the step before."""
        loss = values.get("_validation")
        if loss is not None and repr(loss) != repr(self.validation):
            log.evaluate(line, {"eval_loss": loss})
        self.validation = loss
