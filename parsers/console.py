"""Feeds blocks of a log to the formats. Any split of a log at line ends, with the state saved between, reads alike."""

import json
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from parsers.columnar.block import Block, prepare
from parsers.columnar.stretches import EDGE, Stretch
from parsers.engine.recorder import Progress, Recorder
from parsers.engine.rulebook import Entry, Rulebook
from parsers.engine.rules import Format
from parsers.model.records import Attempt, Batch, Problem, ReadAgain
from parsers.model.schema import Array, row_flags
from parsers.text.cells import read
from parsers.text.lines import MAX_LINE, Line, clean
from parsers.text.unwrap import Unwrapper

# Raise this when saved state no longer fits the code: logs that are still on disk are then read from the start.
STATE_VERSION = 1
TOO_LONG = f"passed the limit of {MAX_LINE >> 20} MiB and were skipped"
_COLUMNAR_FROM = 1 << 15  # bytes


@dataclass
class Ending:
    """What the log gives if it ends here. More text replaces it."""

    batch: Batch
    metrics: list[str]
    problems: dict[str, Problem]


class Parser:
    def __init__(self, rulebook: Rulebook, hints: dict[str, Any] | None = None) -> None:
        self.rulebook = rulebook
        self.formats = [format() for format in rulebook.formats]
        self.log = Recorder(self._reset_formats, hints or {})
        self.unwrapper = Unwrapper()
        self.offset = 0
        self.newlines = 0
        self.last_time: int | None = None  # on the last line, whether or not a rule wanted it
        self._listeners: list[Format] = []
        self._done = 0

    def save(self) -> dict[str, Any]:
        """The state, as a copy that JSON can hold."""
        log = self.log
        state = {
            "version": STATE_VERSION,
            "place": [self.offset, self.newlines, self.last_time, log.index],
            "formats": {_key(format): vars(format) for format in self.formats},
            "unwrapper": vars(self.unwrapper),
            "attempt": log.attempt.save(),
            "progress": vars(log.progress),
            "metrics": list(log.metrics),
            "problems": {what: vars(problem) for what, problem in log.problems.items()},
            "hints": log.hints,
        }
        copy: dict[str, Any] = json.loads(json.dumps(state))
        return copy

    @classmethod
    def restore(cls, rulebook: Rulebook, saved: dict[str, Any]) -> Self:
        state = json.loads(json.dumps(saved))
        parser = cls(rulebook, state["hints"])
        log = parser.log
        parser.offset, parser.newlines, parser.last_time, log.index = state["place"]
        for format in parser.formats:
            vars(format).update(state["formats"].get(_key(format), {}))
        parser.unwrapper = Unwrapper(**state["unwrapper"])
        log.attempt, log.progress = Attempt.load(state["attempt"]), Progress(**state["progress"])
        log.metrics = dict.fromkeys(state["metrics"])
        log.problems = {what: Problem(**problem) for what, problem in state["problems"].items()}
        parser._find_listeners()
        return parser

    def successor(self) -> Self:
        """A parser for the file that this log was rotated into: it starts at byte 0 and counts on."""
        ended = self.restore(self.rulebook, self.save())
        ended._close_formats()
        parser = type(self)(self.rulebook)
        parser.formats = ended.formats
        parser.log.attempt.config = ended.log.attempt.config
        parser._find_listeners()
        return parser

    def prepare(self, data: bytes) -> Block:
        """The part of `feed` that needs no state, and so can run ahead on another thread."""
        return prepare(data, self.rulebook, columnar=len(data) >= _COLUMNAR_FROM)

    def feed(self, block: Block | bytes, arrival: int | None = None) -> Batch:
        """Read whole lines. `arrival` is the time for rows that print none. May raise `ReadAgain`."""
        block = self.prepare(block) if isinstance(block, bytes) else block
        self._done = 0
        if self.offset == 0 and len(block.starts):
            self.log.clock(_time_of(block.line(0)))
        position = self._read_stretches(block) if block.stretches and arrival is None else 0
        self._read_singly(block, position, len(block.wanted), arrival)
        written = np.flatnonzero(block.ends > block.starts)
        if len(written):
            self.last_time = _time_of(block.line(written[-1]))
        self.offset += len(block.data)
        self.newlines += int(block.newlines[-1])
        batch, self.log.batch = self.log.batch, Batch()
        return batch

    def relaunch(self, exit_code: int | None) -> Batch:
        """The job is known to have ended here, and what follows is another's. May raise `ReadAgain`."""
        for line in self.unwrapper.flush():
            self._dispatch(line)
        self.log.clock(self.last_time)
        self.log.attempt.exit_code = exit_code
        self.log.start_anew(Line("", self.newlines + 1, self.offset))
        batch, self.log.batch = self.log.batch, Batch()
        return batch

    def skip(self, length: int, why: str) -> None:
        """Pass over bytes that hold no line end."""
        self.log.problem(why, Line("", self.newlines + 1))
        self.offset += length

    def ending(self, rest: bytes = b"", arrival: int | None = None) -> Ending:
        """Finish a copy of this parser, with `rest` as the last, unterminated text. May raise `ReadAgain`."""
        copy = self.restore(self.rulebook, self.save())
        log = copy.log
        if rest:
            log.batch = copy.feed(prepare(rest + b"\n", self.rulebook, columnar=False), arrival)
        for line in copy.unwrapper.flush():
            copy._dispatch(line)
        copy._close_formats()
        log.clock(copy.last_time)
        log.close_row()
        log.batch.attempts.append(log.attempt)
        return Ending(log.batch, list(log.metrics), log.problems)

    def _read_stretches(self, block: Block) -> int:
        """Read up to the end of the last stretch's middle; returns the next wanted line."""
        stretches = block.stretches
        assert stretches is not None
        steps, flags = np.full(len(stretches.anchors), -1, np.int64), np.zeros(len(stretches.anchors), np.int32)
        position = 0
        for stretch in stretches.found:
            if not stretch.counts_only:
                position = self._read_stretch(block, position, stretch, steps, flags)
                continue
            self._read_singly(block, position, stretch.first + EDGE)
            position = stretch.first + EDGE
            if not self._hears_all() and not self.log.attempt.clues:
                position = stretch.last - EDGE
        used = steps >= 0
        if used.any():
            lines = block.wanted[stretches.anchors[used]]
            places = {
                "line": block.newlines[lines] + self.newlines + 1,
                "offset": block.starts[lines].astype(np.int64) + self.offset,
            }
            self.log.batch.columnar = stretches.table(used, places | {"step": steps[used], "flags": flags[used]})
        return position

    def _read_stretch(self, block: Block, position: int, stretch: Stretch, steps: Array, flags: Array) -> int:
        """Read singly until the format has made a row of several lines running, then number the middle alike."""
        stretches, log = block.stretches, self.log
        assert stretches is not None
        end, agreed, shift = stretch.last - EDGE, 0, 0.0
        for row in range(stretch.first + 1, end):
            self._read_singly(block, position, int(stretches.begins[row]))
            position = int(stretches.begins[row])
            made, cited = log.progress.row, block.wanted[stretches.anchors[row - 1]]
            if made is None or made["offset"] != self.offset + int(block.starts[cited]):
                agreed = 0
                continue
            seen = made["step"] - stretches.counters[row - 1]
            agreed, shift = agreed + 1 if seen == shift else 1, seen
            calm = not self._hears_all() and not log.attempt.clues and not log.is_full
            if agreed >= EDGE - 1 and calm and self.formats[stretch.format].steady():
                steps[row:end] = stretches.counters[row:end] + shift
                flags[row:end] = row_flags(log.index, log.attempt.level)
                return int(stretches.begins[end])
        return position

    def _read_singly(self, block: Block, start: int, end: int, arrival: int | None = None) -> None:
        for index in [*block.wanted[start:end].tolist(), None]:
            # A multi-line record needs the lines between, which no rule asked for.
            upto = index if index is not None else block.wanted[end] if end < len(block.wanted) else len(block.starts)
            while self._done < upto and self._hears_all():
                self._read_line(block, self._done, arrival)
            if index is not None:
                self._read_line(block, index, arrival)

    def _hears_all(self) -> bool:
        return bool(self._listeners or self.unwrapper.pieces)

    def _read_line(self, block: Block, index: int, arrival: int | None) -> None:
        self._done = index + 1
        raw, number = block.line(index), self.newlines + int(block.newlines[index]) + 1
        if len(raw) > MAX_LINE and len(raw := raw[raw.rfind(0) + 1 :]) > MAX_LINE:
            self.log.problem(TOO_LONG, Line("", number))
            return
        for piece in clean(raw, number, self.offset + int(block.starts[index]), arrival):
            for line in self.unwrapper.take(piece):
                self._dispatch(line)

    def _dispatch(self, line: Line) -> None:
        log = self.log
        for format in self._listeners:
            log.format = format
            consumed = self._guarded(format, line, format.overhear, log, line)
            self._find_listeners()
            if consumed:
                return
        matched = False
        for entry in self.rulebook.candidates(line):
            if matched and entry.rule.fallback:
                break
            for match in entry.rule.pattern.finditer(line.text):
                matched = True
                self._guarded(self.formats[entry.format], line, self._apply, entry, line, match)
        if matched and line.kind == "text":
            log.clock(line.time())

    def _apply(self, entry: Entry, line: Line, match: re.Match[str]) -> None:
        rule, format = entry.rule, self.formats[entry.format]
        self.log.format = format
        if rule.slots is None:
            rule.handler(format, self.log, line, match)
        else:
            values = read(line.text, rule.slots(line, match))
            if (time := line.time(match.start())) is not None:
                values["timestamp"] = time
            rule.handler(format, self.log, line, values)
        if format.listening or self._listeners:
            self._find_listeners()

    def _guarded(self, format: Format, line: Line, call: Any, *arguments: Any) -> Any:
        """One faulty rule, a plug-in's above all, must not stop the rest of the log."""
        try:
            return call(*arguments)
        except ReadAgain:
            raise
        except Exception as error:
            format.listening = False
            self.log.problem(f"made the format {_key(format)} fail ({type(error).__name__})", line)
            return None

    def _find_listeners(self) -> None:
        self._listeners = [format for format in self.formats if format.listening]

    def _close_formats(self) -> None:
        running = self.log.format
        for format in self.formats:
            self.log.format = format
            self._guarded(format, Line("", self.newlines + 1), format.close, self.log)
        self.log.format = running

    def _reset_formats(self) -> None:
        self._close_formats()
        for format in self.formats:
            # In place, since the rule that saw the job start is still running.
            vars(format).clear()
            vars(format).update(vars(type(format)()))


def _time_of(raw: bytes) -> int | None:
    return next((line.time(60) for line in clean(raw[:200])), None)


def _key(format: Format) -> str:
    return f"{format.name or 'shared'}:{type(format).__name__}"
