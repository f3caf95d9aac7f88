"""Trainer records that carry their own step: trainer_state.json, LLaMA-Factory's trainer_log.jsonl, ms-swift."""

import re
from dataclasses import dataclass, field

from parsers.engine.recorder import Recorder
from parsers.engine.rules import Format, Level, rule
from parsers.model.schema import Values
from parsers.text.cells import ITEM, STEP, Table
from parsers.text.lines import Line
from parsers.text.stamps import duration_s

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
class Numbered(Format):
    level = Level.TRAINER

    previous: list[float] | None = None  # step, elapsed seconds and tokens of the last training record

    def record(self, log: Recorder, line: Line, values: Values) -> None:
        step, evaluation = values.get("step"), as_evaluation(values)
        if step is None:
            return
        if "loss" in values:
            timed = self._add_speed(line, values)
            if log.step(line, step, values) and timed:
                log.attempt.estimated["step_time_s"] = "the mean between records, whose clock has whole seconds"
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
        before, self.previous = self.previous, [values["step"], elapsed, values.get("consumed_tokens", 0)]
        steps, seconds, tokens = (now - then for now, then in zip(self.previous, before or self.previous, strict=True))
        if steps <= 0 or seconds < 5:
            return False
        values["step_time_s"] = seconds / steps
        if tokens > 0:
            values["tokens_per_s"] = tokens / seconds
        return True


@dataclass
class SwiftMegatron(Numbered):
    name = "megatron"

    @rule("iteration", dict_holding(r"""iteration['"]: ['"]\d+/"""), cells=DICT_KEYS)
    def line(self, log: Recorder, line: Line, values: Values) -> None:
        self.record(log, line, values)


@dataclass
class NumberedDicts(Numbered):
    name = "huggingface"

    entry: Values = field(default_factory=dict)
    entry_at: list[int] = field(default_factory=list)

    @rule(
        ("current_steps", "global_step"),
        dict_holding(r"""current_steps|global_step(?:/max_steps)?['"]: ['"]\d+/"""),
        cells=DICT_KEYS,
    )
    def line(self, log: Recorder, line: Line, values: Values) -> None:
        self.record(log, line, values)

    @rule('"log_history": [', r'^ {1,4}"log_history": \[$')
    def state_file(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        self.listening = log.attempt.document = True

    def overhear(self, log: Recorder, line: Line) -> bool:
        text = line.text.strip()
        if text == "{":
            self.entry, self.entry_at = {}, [line.number, line.offset]
        elif text in ("}", "},") and self.entry_at:
            self.record(log, Line("log_history", self.entry_at[0], self.entry_at[1]), self.entry)
            self.entry, self.entry_at = {}, []
        elif self.entry_at and len(self.entry) < 5000:
            self.entry |= DICT_KEYS.read(text)
        elif setting := re.fullmatch(r'"(max_steps|logging_steps|save_steps|num_train_epochs)": (\d{1,12}),?', text):
            log.configure({"total_steps" if setting[1] == "max_steps" else setting[1]: int(setting[2])})
        self.listening = line.text.rstrip() != "}"
        return True
