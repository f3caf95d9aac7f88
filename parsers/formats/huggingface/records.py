"""Trainer records that carry their own step: trainer_state.json, LLaMA-Factory's trainer_log.jsonl, ms-swift."""

import re
from dataclasses import dataclass

from parsers.plugin import (
    ITEM,
    STEP,
    Format,
    Level,
    Line,
    Recorder,
    Table,
    Values,
    duration_s,
    rule,
)

DICT_KEYS = Table(
    {
        "learning_rate": "lr",
        "num_input_tokens_seen": "consumed_tokens",
        "total_tokens": "consumed_tokens",
        "step": "step",
        "current_steps": "step",
        "global_step": STEP,
        "global_step/max_steps": STEP,
        "iteration": STEP,
        "total_steps": "_total",
        "throughput": "mean_tokens_per_s",
        "train_tokens_per_second": "mean_tokens_per_s",
        "train_speed(iter/s)": "mean_steps_per_s",
        "train_speed(s/it)": "mean_step_time_s",
        "memory": "memory/max_reserved_gib",
        "percentage": None,
        "elapsed_time": None,
        "remaining_time": None,
    },
    shape=ITEM,
)
ZERO_LOSS = {"zero_loss": "The loss fell to exactly 0 and stayed there, which is how the Trainer prints a NaN loss."}
_ELAPSED = re.compile(r"""elapsed_time['"]: ['"]([^'"]{1,40})""")


def dict_holding(key: str, without: str = "") -> str:
    """A pattern for a flat dict that has a key matching `key`, and none matching `without`."""
    refuse = rf"""(?![^{{}}]*?['"](?:{without})['"]:)""" if without else ""
    return rf"""\{{(?=[^{{}}]*?['"](?:{key})){refuse}[^{{}}]*+\}}"""


def as_evaluation(values: Values) -> Values | None:
    """An evaluation dict's values. With several data sets, the first one's loss is `eval_loss`."""
    losses = [name for name in values if name.startswith("eval_") and name.endswith("loss")]
    if not losses and "eval_runtime" not in values:
        return None
    return ({"eval_loss": values[losses[0]]} if losses else {}) | values


@dataclass
class NumberedRecords(Format):
    name = "huggingface"
    level = Level.TRAINER
    standing_advice = ZERO_LOSS

    previous: tuple[float, float, float] | None = None  # step, elapsed seconds and tokens of the last training record

    def report(self, log: Recorder, line: Line, values: Values) -> None:
        step, evaluation = values.get("step"), as_evaluation(values)
        if step is None:
            return
        if "loss" in values:
            timed = self._add_speed(line, values)
            if log.step(line, step, values) and timed:
                log.estimate("step_time_s", "the mean between records, whose clock has whole seconds")
        elif evaluation:
            log.evaluate(line, evaluation, step)
        elif "train_loss" in values or step == values.get("_total"):
            log.finished(line)
        log.recognise()
        log.configure({"total_steps": values.get("_total")})

    def _add_speed(self, line: Line, values: Values) -> bool:
        printed = _ELAPSED.search(line.text)
        if not printed or (elapsed := duration_s(printed[1])) is None:
            return False
        before, self.previous = self.previous, (values["step"], elapsed, values.get("consumed_tokens", 0))
        steps, seconds, tokens = (now - then for now, then in zip(self.previous, before or self.previous, strict=True))
        if steps <= 0 or seconds < 5:
            return False
        values["step_time_s"] = seconds / steps
        if tokens > 0:
            values["tokens_per_s"] = tokens / seconds
        return True


@dataclass
class SwiftMegatron(NumberedRecords):
    name = "megatron"

    @rule("iteration", dict_holding(r"""iteration['"]: ['"]\d+/"""), cells=DICT_KEYS)
    def line(self, log: Recorder, line: Line, values: Values) -> None:
        self.report(log, line, values)


@dataclass
class NumberedDicts(NumberedRecords):
    @rule(
        ("current_steps", "global_step"),
        dict_holding(r"""current_steps|global_step(?:/max_steps)?['"]: ['"]\d+/"""),
        cells=DICT_KEYS,
    )
    def line(self, log: Recorder, line: Line, values: Values) -> None:
        self.report(log, line, values)
