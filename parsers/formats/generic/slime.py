"""slime prints a rollout's rewards before its steps and its times after them, counted in rollouts."""

from dataclasses import dataclass

from parsers.plugin import ITEM, Format, Level, Line, Recorder, Table, Values, rule

_ITEMS = Table(shape=ITEM)


@dataclass
class Rollouts(Format):
    name = "generic"  # its step lines are the general reader's, and these belong with them
    level = Level.SCRIPT

    began_at: int | None = None  # the last step before the latest rollout

    @rule("{'rollout/", r"\brollout \d+: (?P<cells>\{'rollout/.*)", cells=_ITEMS)
    def rollout(self, log: Recorder, line: Line, values: Values) -> None:
        self.began_at = log.last_step
        log.upcoming({name: value for name, value in values.items() if name != "timestamp"})

    @rule("{'perf/", r"\bperf \d+: (?P<cells>\{'perf/.*)", cells=_ITEMS, secondary=True)
    def times(self, log: Recorder, line: Line, values: Values) -> None:
        before = (log.first_step or 0) - 1 if self.began_at is None else self.began_at
        if "perf/step_time" in values and (steps := (log.last_step or 0) - before) > 0:
            values["step_time_s"] = values["perf/step_time"] / steps
        log.attach(line, values)

    @rule("{'eval/", r"\beval \d+: (?P<cells>\{'eval/.*)", cells=_ITEMS, secondary=True)
    def evaluation(self, log: Recorder, line: Line, values: Values) -> None:
        log.evaluate(line, values)
