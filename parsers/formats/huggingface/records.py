"""Trainer records that carry their own step: trainer_state.json, LLaMA-Factory's trainer_log.jsonl, ms-swift, PPO."""

import math
import re
from dataclasses import dataclass

from parsers.formats.huggingface.dicts import DICT_KEYS, ZERO_LOSS, as_evaluation, dict_holding
from parsers.plugin import Format, Level, Line, Recorder, Values, duration_s, rule

# A plain `global_step` may be any script's, so one of the Trainer's or ms-swift's own keys must come before it.
_SWIFT_2 = r"""(?:train_speed\(iter/s\)|eval_runtime|train_runtime)['"]: [^{}]*?['"]global_step['"]: \d"""
_ELAPSED = re.compile(r"""elapsed_time['"]: ['"]([^'"]{1,40})""")


def with_policy_loss(values: Values) -> Values:
    """TRL's PPO has no loss of its own."""
    return {"loss": values["loss/policy_avg"]} | values if "loss/policy_avg" in values else values


@dataclass
class NumberedRecords(Format):
    name = "huggingface"
    level = Level.TRAINER
    standing_advice = ZERO_LOSS

    previous: tuple[float, float, float] | None = None  # step, elapsed seconds and tokens of the last training record

    def report(self, log: Recorder, line: Line, values: Values) -> None:
        step, evaluation, values = values.get("step"), as_evaluation(values), with_policy_loss(values)
        if step is None:
            return
        if "loss" in values:
            timed = self._add_speed(line, values)
            if log.step(line, step, values) and timed:
                log.estimate("step_time_s", "the mean between records, whose clock has whole seconds")
        elif evaluation:
            log.evaluate(line, evaluation, step)
        elif "train_loss" in values or step == values.get("_total"):
            if 0 < step < 1e12:
                log.tick(line, int(step))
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
        dict_holding(rf"""current_steps|global_step(?:/max_steps)?['"]: ['"]\d+/|{_SWIFT_2}"""),
        cells=DICT_KEYS,
    )
    def line(self, log: Recorder, line: Line, values: Values) -> None:
        self.report(log, line, values)


@dataclass
class PolicyUpdates(NumberedRecords):
    """TRL's PPO, and its RLOO while that was built on PPO. They log every update, before the bar moves."""

    batch: int = 0  # episodes an update
    start: int = 0  # the offset of the first dict

    @rule("loss/policy_avg", dict_holding(r"""episode['"]: \d""", "step"), cells=DICT_KEYS)
    def update(self, log: Recorder, line: Line, values: Values) -> None:
        if not 0 < values.get("episode", 0) < 1e12:
            return log.unreadable(line)
        episode = int(values["episode"])
        if self.batch and episode < log.row.get("episode", 0):
            log.restart(line)
        if not self.batch:
            self.start, self.batch = line.offset, log.hints.get(f"episodes at {line.offset}", episode)
        if episode % self.batch:  # the log began after the first update
            if (key := f"episodes at {self.start}") not in log.hints:
                log.read_again({key: math.gcd(self.batch, episode)})
            return log.unreadable(line)
        return self.report(log, line, values | {"step": episode // self.batch})
