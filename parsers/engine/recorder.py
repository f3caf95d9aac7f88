"""What formats report to. It joins a step's lines into one row and tells attempts apart."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from parsers.engine.nan import has_bad_norm, note_nan
from parsers.engine.rules import Format, Level
from parsers.model.config import storable
from parsers.model.masking import mask_text
from parsers.model.records import Attempt, Batch, Clue, Config, Problem
from parsers.model.schema import ARRIVAL, COLUMNS, COUNTS, Values, is_count, row_flags
from parsers.text.lines import Line

MAX_METRICS = 2000
MAX_TABLE = 5000  # config keys, ranks or inspected parameters of one attempt
UNREADABLE = "looked like a step but could not be read"
TOO_MANY_METRICS = f"held metrics past the limit of {MAX_METRICS:,} names, which were left out"
_TEXT = 400
_RECENT_EVENTS = 16
_MAX_CLUES = 40
_SILENCE = 30_000_000  # microseconds


def excerpt(text: str, start: int = 0) -> str:
    return mask_text(text[start : start + 4 * _TEXT]).strip()[:_TEXT]


@dataclass
class Progress:
    """The recorder's memory of the current attempt."""

    row: Values | None = None  # open, since later lines may add to it
    previous: tuple[int, int | None] | None = None  # step and time of the row before
    numbered_by: str = ""
    speaker: str = ""
    engine: Values = field(default_factory=dict)
    engine_line: int = 0
    overflowed: bool = False
    zero_losses: int = 0
    silence: list[int] | None = None  # the longest gap between stamps since the last step or event
    upcoming: Values = field(default_factory=dict)
    begun: bool = False  # a format holds steps back, so there is no row yet to show for them
    saving: dict[str, Any] | None = None
    load: dict[str, Any] | None = None  # a load in mid-attempt: a restart if more steps follow
    recent: list[list[Any]] = field(default_factory=list)


class Recorder:
    """The `log` argument of every rule."""

    def __init__(self, reset_formats: Callable[[], None], hints: dict[str, Any]) -> None:
        self.reset_formats = reset_formats
        self.hints = hints
        self.format = Format()  # the format whose rule is running
        self.batch = Batch()
        self.attempt = Attempt()
        self.index = 0
        self.progress = Progress()
        self.metrics: dict[str, None] = {}
        self.problems: dict[str, Problem] = {}

    @property
    def is_full(self) -> bool:
        return len(self.metrics) >= MAX_METRICS

    @property
    def has_begun(self) -> bool:
        return self.attempt.last_step is not None or self.progress.begun

    @property
    def has_failed(self) -> bool:
        return self.attempt.has_failed

    def step(
        self,
        line: Line,
        step: float,
        values: Values,
        *,
        level: Level | None = None,
        hidden_nan: bool = False,
        skipped: bool = False,
    ) -> bool:
        """Report a training step. False if it makes no row, because another format numbers the steps.

        `hidden_nan` says that the loss was NaN though the line does not show it; `skipped`, that the step overflowed.
        """
        if not is_count(step):
            self.problem(UNREADABLE, line)
            return False
        step, level = int(step), level or self.format.level
        if level == Level.ENGINE:
            self._hold_engine_values(line, step, values)
        if not self._may_number(line, level):
            return False
        last = self.attempt.last_step
        if last is not None and step <= last:
            if not self._is_restart(line, step, last, values):
                if step == last:
                    self.attach(line, values)
                return step == last
            self._begin(line.number, line.offset)
            self._may_number(line, level)
        self._open_row(line, step, level, values)
        if skipped:
            self.event("overflow", line, step)
        self._advance(line, step, hidden_nan)
        return True

    def attach(self, line: Line, values: Values, *, replace: bool = False) -> None:
        """Add to the latest row. What it already holds stands, unless `replace` is set."""
        row = self.progress.row
        if row is None:
            return
        for name, value in values.items():
            if name[0] == "_" or name == "step" or (name in row and not replace):
                continue
            if name in COUNTS:
                if is_count(value):
                    row[name] = round(value)
            elif name in COLUMNS or name in self.metrics:
                row[name] = value
            elif not self.is_full:
                self.metrics[name] = None
                row[name] = value
            else:
                self.problem(TOO_MANY_METRICS, line)

    def evaluate(self, line: Line, values: Values, step: float | None = None) -> None:
        """Report a validation. With no step, it belongs to the latest one."""
        attempt, row = self.attempt, self.progress.row
        if self.format.level < attempt.level and self.format.level < Level.TRAINER:
            return
        if attempt.last_step is None and attempt.loaded is not None:
            step = max(step or 0, attempt.loaded)  # GPT-NeoX calls a resumed run's opening validation step 0
        if step is not None and is_count(step) and (row is None or row["step"] != step):
            self._open_row(line, int(step), Level.EVALUATION, values)
        else:
            self.attach(line, values)

    def upcoming(self, values: Values) -> None:
        """Hold values for the next row."""
        if len(self.progress.upcoming) < MAX_METRICS:
            self.progress.upcoming |= values

    def tick(self, line: Line, step: int, *, anew: bool = False) -> None:
        """Report that the job has reached a step, with or without a row for it."""
        attempt = self.attempt
        if attempt.level >= Level.ENGINE and self.progress.numbered_by != self.format.name:
            return
        if attempt.position is not None and step <= attempt.position and not anew:
            return
        attempt.position, self.progress.silence = step, None
        if self.progress.saving and line.offset > self.progress.saving["line"]["offset"]:
            self._confirm_save()
        if attempt.clues and not anew:
            for clue in attempt.clues:
                clue.survived += clue.offset < line.offset
            # One more step may be a late line from another rank; two prove that the job went on.
            attempt.clues = [clue for clue in attempt.clues if clue.survived < 2]
            attempt.culprit = {}

    def event(self, kind: str, line: Line, step: float | None = None, *, key: str = "", start: int = 0) -> None:
        """Report an event. Those of one kind, step and `key` are one."""
        step = int(step) if step is not None and is_count(step) else None
        progress = self.progress
        if kind == "overflow":
            progress.overflowed = True
        identity = [kind, step, key, self.attempt.position if step is None else None]
        if identity not in progress.recent:
            progress.recent = [*progress.recent[-_RECENT_EVENTS:], identity]
            where = {"line": line.number, "offset": line.offset, "attempt": self.index}
            time = line.time(start + 100) or line.arrival
            self.clock(time)
            progress.silence = None
            self.batch.events.append(
                {"kind": kind, "step": step, "text": excerpt(line.text, start), "timestamp": time} | where
            )

    def saving(self, line: Line, step: int | None, folder: str | None = None) -> None:
        """Report the start of a save whose end may print nothing: it counts once the job goes on or finishes."""
        if (earlier := self.progress.saving) and step is not None and (earlier["step"] or step) < step:
            self._confirm_save()
        self.progress.saving = _remember(line, step, folder)

    def saved(self, line: Line, step: int | None, folder: str | None = None, start: int = 0) -> None:
        self.progress.saving = None
        self.event("checkpoint_saved", line, step, start=start)
        if step is not None and is_count(step):
            self.attempt.checkpoint = step
        self.attempt.saved_to = excerpt(folder) if folder else self.attempt.saved_to

    def loaded(self, line: Line, step: int | None, folder: str | None = None) -> None:
        # Rank 0 reports the load and the last rank the steps, so the first steps may overtake it.
        late = self.attempt.loaded is None and step is not None and step < (self.attempt.first_step or 0)
        if self.has_begun and self.has_failed:
            self.start_anew(line)
        elif self.has_begun and not late:
            self.progress.load = self.progress.load or _remember(line, step, folder)
            return
        self.event("checkpoint_loaded", line, step)
        self.attempt.loaded = step if step is not None and is_count(step) else self.attempt.loaded
        self.attempt.loaded_from = excerpt(folder) if folder else self.attempt.loaded_from

    def finished(self, line: Line) -> None:
        if self.progress.saving:
            self._confirm_save()
        if not self.attempt.finished:
            self.event("finished", line, self.attempt.position)
        self.attempt.finished = True

    def launch(self, line: Line, marker: str, *, leads: bool = False) -> None:
        """Report a line that is printed as a job starts. Every node may print it, but not once steps have begun."""
        attempt = self.attempt
        ended = attempt.finished or self.has_failed
        if self.has_begun or (marker in attempt.markers and (ended or attempt.position)):
            self.start_anew(line)
        if marker not in self.attempt.markers:
            self.attempt.markers.append(marker)
        self.attempt.leads |= leads

    def start_anew(self, line: Line) -> None:
        self.reset_formats()
        self._begin(line.number, line.offset)

    def suspect(self, clue: Clue) -> None:
        """Keep the first clue of each kind, with the ranks that repeat it."""
        self.clock(clue.time)
        self.progress.silence = None
        for known in self.attempt.clues:
            if known.kind == clue.kind and known.role == clue.role and not known.survived:
                if clue.rank is not None and clue.rank not in known.ranks and len(known.ranks) < MAX_TABLE:
                    known.ranks.append(clue.rank)
                known.host = known.host or (clue.host if known.rank is None else None)
                return
        if len(self.attempt.clues) < _MAX_CLUES:
            clue.ranks = [] if clue.rank is None else [clue.rank]
            self.attempt.clues.append(clue)

    def configure(self, config: Config, *, weak: bool = False) -> None:
        """Record settings. Weak ones, such as an engine's or a command line's, replace nothing."""
        known = self.attempt.config
        news = {k: v for k, v in config.items() if k not in known or (not weak and known[k] != v)}
        if news and len(known) < MAX_TABLE:
            known.update(storable(news))

    def rank(self, name: object, values: Values) -> None:
        """Record what a rank holds. Of a figure that is printed again, the largest stands."""
        ranks = self.attempt.ranks
        if str(name) in ranks or len(ranks) < MAX_TABLE:
            known = ranks.setdefault(str(name), {})
            known |= {k: max(v, known.get(k, v)) for k, v in values.items() if math.isfinite(v)}

    def recognise(self, *, rows: bool = False) -> None:
        """Name the attempt after the running format, unless a surer sign has named it."""
        level = self.format.level
        certainty = 0 if level == Level.SCRIPT else 2 * level + rows
        if certainty > self.attempt.certainty:
            self.attempt.format, self.attempt.certainty = self.format.name, certainty

    def clock(self, time: int | None) -> None:
        attempt = self.attempt
        if time is not None:
            if attempt.start_time is None or (attempt.last_step is None and time < attempt.start_time):
                attempt.start_time = time
            before, after = self.progress.silence or (0, _SILENCE)
            if attempt.end_time is not None and time - attempt.end_time > after - before:
                self.progress.silence = [attempt.end_time, time]
            attempt.end_time = time

    def problem(self, what: str, line: Line) -> None:
        problem = self.problems.setdefault(what, Problem())
        if line.number not in problem.lines[-1:]:
            problem.count += 1
            problem.lines = [*problem.lines[:4], line.number]

    def close_row(self) -> None:
        progress, row = self.progress, self.progress.row
        if row is None:
            return
        step, time = int(row["step"]), None if int(row["flags"]) & ARRIVAL else row.get("timestamp")
        if step == self.attempt.last_step:
            implied = "samples_per_s" in row and "global_batch_size" in self.attempt.config
            if progress.previous and time and "step_time_s" not in row and not implied:
                self._time_from_stamps(row, step, int(time), *progress.previous)
            progress.previous = (step, None if time is None else int(time))
        self.batch.rows.append(row)
        progress.row = None

    def _time_from_stamps(self, row: Values, step: int, time: int, before: int, then: int | None) -> None:
        # Whole seconds say too little about a short interval.
        if then and step > before and (time - then >= 10_000_000 or (time > then and time % 1_000_000)):
            row["step_time_s"] = (time - then) / 1e6 / (step - before)
            self.attempt.estimated["step_time_s"] = "taken from the time between step lines"

    def _confirm_save(self) -> None:
        if save := self.progress.saving:
            self.saved(Line(**save["line"]), save["step"], save["folder"])

    def _may_number(self, line: Line, level: Level) -> bool:
        attempt, progress = self.attempt, self.progress
        if progress.load and level >= attempt.level and line.offset > progress.load["line"]["offset"]:
            load = progress.load
            where = Line(**load["line"])
            self._begin(where.number, where.offset)
            self.loaded(where, load["step"], load["folder"])
            return self._may_number(line, level)
        if level > attempt.level:
            if attempt.last_step is not None:
                self.close_row()
                attempt.first_step = attempt.last_step = attempt.last_row = None
                attempt.silent_nan, attempt.estimated, progress.previous = None, {}, None
            attempt.position = None
            attempt.level, progress.numbered_by, progress.speaker = int(level), self.format.name, _speaker(line)
            self.recognise(rows=True)
        return level == attempt.level and progress.numbered_by == self.format.name

    def _is_restart(self, line: Line, step: int, last: int, values: Values) -> bool:
        progress = self.progress
        if self.has_failed or self.attempt.finished:
            return step < last or _differs(values, progress.row, "loss")
        if _speaker(line) != progress.speaker and line.prefix and self.format.every_rank:
            return False
        if self.format.every_rank:
            return step < (progress.previous[0] if progress.previous else last)
        return step < last or _differs(values, progress.row, "loss")

    def _begin(self, line: int, offset: int) -> None:
        self.close_row()
        ended, silence = self.attempt, self.progress.silence
        self.batch.attempts.append(ended)
        self.attempt, self.progress = Attempt(line, offset), Progress()
        if silence:  # what was printed after it was the next job's, before that job announced itself
            ended.end_time, self.attempt.start_time = silence
        self.index += 1

    def _open_row(self, line: Line, step: int, level: Level, values: Values) -> None:
        progress = self.progress
        if progress.row is None or progress.row["step"] != step:
            self.close_row()
            flags = row_flags(self.index, level)
            progress.row = {"step": step, "line": line.number, "offset": line.offset, "flags": flags}
        row = progress.row
        self.attach(line, values)
        if progress.upcoming and level != Level.EVALUATION:
            self.attach(line, progress.upcoming)
            progress.upcoming = {}
        if "timestamp" not in row and (time := line.time()) is not None:
            row["timestamp"] = time
        engine = progress.engine
        adjacent = self.attempt.micro_steps and 0 <= line.number - progress.engine_line <= 3
        if engine and level > Level.ENGINE and (engine["step"] == step or adjacent):
            self.attach(line, engine)
            progress.engine = {}
        if "timestamp" not in row and line.arrival is not None:
            row["timestamp"], row["flags"] = line.arrival, int(row["flags"]) | ARRIVAL
        self.attempt.last_row = max(step, self.attempt.last_row or 0)

    def _hold_engine_values(self, line: Line, step: int, values: Values) -> None:
        """An engine's line fills the trainer's row of the same step, whichever is printed first."""
        progress = self.progress
        held = progress.engine if progress.engine.get("step") == step else {}
        progress.engine, progress.engine_line = values | held | {"step": step}, line.number
        if progress.row and progress.row["step"] == step and not self.attempt.micro_steps:
            self.attach(line, values)

    def _advance(self, line: Line, step: int, hidden_nan: bool) -> None:
        attempt, progress, row = self.attempt, self.progress, self.progress.row
        assert row is not None
        loss, time = row.get("loss"), row.get("timestamp")
        if attempt.first_step is None:
            attempt.first_step = step
            attempt.first_loss = loss if loss is not None and math.isfinite(loss) else None
        if time is not None:
            attempt.last_step_time = int(time)
            self.clock(int(time))
        attempt.last_step, attempt.finished = step, attempt.finished and step <= (attempt.position or 0)
        self.tick(line, step)
        # The Hugging Face Trainer leaves NaN out of its mean, which then reads 0.
        progress.zero_losses = progress.zero_losses + 1 if loss == 0 and has_bad_norm(row) else 0
        if note_nan(attempt, line, row, hidden=hidden_nan, overflowed=progress.overflowed, zeros=progress.zero_losses):
            self.event("nan", line, step)
        progress.overflowed = False


def _remember(line: Line, step: int | None, folder: str | None) -> dict[str, Any]:
    where = {"text": excerpt(line.text), "number": line.number, "offset": line.offset, "prefix": line.prefix}
    return {"line": where, "step": step, "folder": folder and excerpt(folder)}


def _speaker(line: Line) -> str:
    """Which process printed the line, as far as its prefix says."""
    return f"{line.rank} {line.host} {line.prefix if len(line.prefix) < 20 else ''}" if line.prefix else ""


def _differs(values: Values, row: Values | None, name: str) -> bool:
    return row is not None and name in values and name in row and abs(values[name] - row[name]) > 0
