"""The Hugging Face Trainer's trainer_state.json, or an array of step records alone; indented or on one line.

It is scanned for its brackets and not parsed as JSON, so that a file of any size takes little memory, each row knows
its line, and a file that is cut short gives what it holds.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from parsers.documents.kind import Document
from parsers.documents.step_records import OwnRecords, by_words, is_trainers, opens_history
from parsers.engine.ledger import Ledger
from parsers.engine.recorder import Recorder
from parsers.engine.saving import from_json_values, to_json_values
from parsers.formats.huggingface.dicts import DICT_KEYS
from parsers.formats.huggingface.records import NumberedRecords
from parsers.model.reader import ReaderState
from parsers.model.records import Batch
from parsers.model.schema import Values
from parsers.text.cells import MAX_DEPTH
from parsers.text.lines import Line, visible

KIND = "trainer_state"
_HISTORY = rb'"log_history":[^\n\w"]{0,8}?'
# A title may stand above it. A console that prints the file after more than that stays a console.
_OPENING = re.compile(rb"[^{]{0,400}\{[^{}]*?" + _HISTORY + rb"\[")
_OPENS_HISTORY = re.compile(_HISTORY + rb"$")
# A run of anything but brackets, which strings and colour codes may hold, and then the next bracket.
_UP_TO_BRACKET = re.compile(rb'(?P<text>(?:"(?:[^"\\\n]|\\.)*+"|\x1b\[|[^\[\]{}])*+)(?P<bracket>[\[\]{}]?)')
_SETTING = re.compile(r'"(global_step|max_steps|logging_steps|save_steps|num_train_epochs)": *(\d{1,12})\b(?!\.)')
_IN_DOCUMENT, _IN_HISTORY, _IN_ENTRY = 1, 2, 3  # depths
_TOO_DEEP = f"held JSON nested past the limit of {MAX_DEPTH} deep, which was left out"
_AFTER_THE_END = "stood after the end of the JSON document, and were not read"


@dataclass
class _State:
    offset: int = 0
    line: int = 1
    depth: int = 0
    in_history: bool = False
    is_array: bool = False  # the history is the whole document
    is_own: bool | None = None  # its records are not the Trainer's; None before the first
    has_ended: bool = False
    reached: int = 0  # the step at which the file was written
    entry_at: Line | None = None
    entry: Values = field(default_factory=dict)
    ledger: Ledger = field(default_factory=Ledger)


class TrainerStateReader:
    def __init__(self, saved: ReaderState | None = None) -> None:
        self._state = from_json_values(saved.data, _State) if saved else _State()
        self._log = Recorder(lambda: None, {}, self._state.ledger)
        self._choose_records()

    def _choose_records(self) -> None:
        self._log.format = self._records = OwnRecords() if self._state.is_own else NumberedRecords()

    def save(self) -> ReaderState:
        return ReaderState(KIND, to_json_values(self._state))

    def whole(self, data: bytes, end: int) -> int:
        return max(data.rfind(b"\n", 0, end), data.rfind(b"}", 0, end)) + 1

    def prepare(self, data: bytes) -> None:
        return None

    def feed(self, data: bytes, arrival: int | None = None, prepared: Any = None) -> Batch:
        """A row gets no time of arrival, since the file repeats all earlier steps each time that it is written."""
        state = self._state
        for piece in _UP_TO_BRACKET.finditer(data):
            self._read_text(piece["text"])
            state.line += piece["text"].count(b"\n")
            if piece["bracket"] in (b"{", b"["):
                self._open(piece)
            elif piece["bracket"] and state.depth and not state.has_ended:
                self._close(piece)
        state.offset += len(data)
        return state.ledger.take_batch()

    def pass_over(self, why: str, *, length: int = 0, lines_ahead: int = 0) -> None:
        self._state.ledger.add_problem(why, self._state.line + lines_ahead)
        self._state.offset += length

    def ending(self, rest: bytes = b"", arrival: int | None = None) -> Batch:
        copy = TrainerStateReader(self.save())
        ledger = copy._state.ledger
        ledger.batch = copy.feed(rest.rpartition(b",")[0])  # the last number may be cut short
        batch = ledger.end()
        batch.attempts[-1] = replace(batch.attempts[-1], details=replace(batch.attempts[-1].details, document=True))
        return batch

    def _read_text(self, raw: bytes) -> None:
        state = self._state
        if state.has_ended:
            for number, line in enumerate(raw.split(b"\n"), state.line):
                if re.search(rb"\w", line):
                    state.ledger.add_problem(_AFTER_THE_END, number)
        elif state.entry_at and state.depth <= MAX_DEPTH:
            state.entry = DICT_KEYS.read(visible(raw)) | state.entry
        elif not state.depth:
            state.is_array &= not raw.strip()  # else the bracket was a title's
        elif state.depth == _IN_DOCUMENT:
            for key, value in _SETTING.findall(visible(raw)):
                if key == "global_step":
                    state.reached = int(value)
                else:
                    self._log.configure({"total_steps" if key == "max_steps" else key: int(value)})

    def _open(self, piece: re.Match[bytes]) -> None:
        state, is_object = self._state, piece["bracket"] == b"{"
        if state.has_ended:
            return
        if not (state.depth or is_object):
            state.is_array = True
            return
        if state.is_array and not state.depth:
            state.depth, state.in_history = _IN_HISTORY, True
        state.depth += 1
        if state.depth > MAX_DEPTH:
            self._log.problem(_TOO_DEEP, Line("", state.line))
            self._log.recognise()  # or the file would be said to hold nothing, with no reason given
        elif state.depth == _IN_HISTORY:
            state.in_history = bool(_OPENS_HISTORY.search(piece["text"][-30:]))
        elif state.depth == _IN_ENTRY and state.in_history and is_object:
            indented_at = piece.start() + len(piece["text"].rstrip(b" "))
            state.entry_at = Line("log_history", state.line, state.offset + indented_at)

    def _close(self, piece: re.Match[bytes]) -> None:
        state = self._state
        if state.depth == _IN_ENTRY and state.entry_at:
            self._report(state.entry_at, state.entry)
            state.entry_at, state.entry = None, {}
        state.depth -= 1
        state.has_ended = state.depth == (_IN_DOCUMENT if state.is_array else 0)
        # The last checkpoint is written before the summary is logged.
        if state.has_ended and state.reached and state.reached == self._log.config.get("total_steps"):
            line = Line("global_step has reached max_steps", state.line, state.offset + piece.start("bracket"))
            self._log.tick(line, state.reached)
            self._log.finished(line)

    def _report(self, line: Line, entry: Values) -> None:
        state = self._state
        if state.is_array and state.is_own is None:
            state.is_own = not is_trainers(entry)
            self._choose_records()
        self._records.report(self._log, line, by_words(entry) if state.is_own else entry)


def _recognises(head: bytes, path: str) -> bool:
    return bool(_OPENING.match(head)) or opens_history(head, path)


DOCUMENT = Document(KIND, _recognises, lambda saved, _: TrainerStateReader(saved))
