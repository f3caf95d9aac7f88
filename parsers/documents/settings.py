"""A file of settings that lies beside a run's logs. It gives config, and never makes a run by itself."""

import json
import os
import re
import tomllib
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from parsers.documents.implied import gpu_name, with_implied
from parsers.documents.kind import Document, Origin
from parsers.documents.plain_yaml import MAX_VALUES, TooManyValues, load_yaml
from parsers.engine.saving import from_json_values, to_json_values
from parsers.model.config import from_arguments
from parsers.model.nested import MAX_SETTINGS, TOO_MANY_SETTINGS, flattened
from parsers.model.reader import ReadAgain, ReaderState
from parsers.model.records import AttemptRecord, Batch, Config, Details, Problem, Start
from parsers.model.settings_names import NAMES, WANDB_METADATA
from parsers.model.times import to_micros
from parsers.text.decoding import to_text

KIND = "settings"
MAX_BYTES = 1 << 20
TOO_LARGE = (
    f"began a settings file past the limit of {MAX_BYTES >> 20} MiB or {MAX_VALUES:,} values, which was not read"
)
UNPARSED = "broke the JSON, YAML or TOML syntax of names and values, so no setting was read from the file"

# A Trainer's state, or one object after another.
_IS_A_LOG = re.compile(rb'"log_history"\s*:|\A[^\n{]{0,3}\{[^\n]*\}\s*\n\s*\{')


@dataclass
class _State:
    size: int = 0
    config: Config = field(default_factory=dict)
    started: int | None = None
    problem: str | None = None
    problem_line: int = 1


class SettingsReader:
    """Takes the file in one piece, since holding a part for later would put unmasked text in the saved state."""

    def __init__(self, saved: ReaderState | None, origin: Origin) -> None:
        self._state = from_json_values(saved.data, _State) if saved else _State()
        self._origin = origin

    def save(self) -> ReaderState:
        return ReaderState(KIND, to_json_values(self._state))

    def whole(self, data: bytes, end: int) -> int:
        return end

    def prepare(self, data: bytes) -> None:
        return None

    def feed(self, data: bytes, arrival: int | None = None, prepared: Any = None) -> Batch:
        size = self._state.size + len(data)
        if size > MAX_BYTES:
            self._state = _State(size, problem=TOO_LARGE)
        elif data and self._state.size:
            raise ReadAgain({})
        elif data:
            self._state = _read(data, os.path.basename(self._origin.path))
        return Batch()

    def pass_over(self, why: str, *, length: int = 0, lines_ahead: int = 0) -> None:
        """A hole of NULs is fed all the same, and fails the whole file."""

    def ending(self, rest: bytes = b"", arrival: int | None = None) -> Batch:
        copy = SettingsReader(self.save(), self._origin)
        copy.feed(rest)
        state = copy._state
        record = AttemptRecord(Start(time=state.started), config=state.config, details=Details(document=True))
        return Batch(
            attempts=[record], problems={state.problem: Problem(1, [state.problem_line])} if state.problem else {}
        )


def _read(data: bytes, name: str) -> _State:
    try:
        tree = _parse(to_text(data), name)
    except TooManyValues:
        return _State(len(data), problem=TOO_LARGE)
    except (ValueError, RecursionError) as error:
        return _State(len(data), problem=UNPARSED, problem_line=getattr(error, "lineno", 1))
    if not isinstance(tree, dict):
        return _State(len(data), problem=UNPARSED)
    config = from_wandb_metadata(tree) if name == WANDB_METADATA else flattened(_unwrapped(tree))
    return _State(
        len(data),
        with_implied(dict(islice(config.items(), MAX_SETTINGS))),
        _local_time(tree.get("startedAt")) if name == WANDB_METADATA else None,
        TOO_MANY_SETTINGS if len(config) > MAX_SETTINGS else None,
    )


def _parse(text: str, name: str) -> Any:
    if name.endswith(".json"):
        return json.loads(text)
    return tomllib.loads(text) if name.endswith(".toml") else load_yaml(text)


def _unwrapped(tree: dict[str, Any]) -> dict[str, Any]:
    """W&B writes `KEY: {value: ...}`, and keeps its own notes, with the user's address, under `_wandb`."""
    own = {key: item for key, item in tree.items() if key not in ("_wandb", "wandb_version")}
    if all(isinstance(item, dict) and item.keys() - {"desc"} == {"value"} for item in own.values()):
        return {key: item["value"] for key, item in own.items()}
    return own


def from_wandb_metadata(metadata: dict[str, Any]) -> Config:
    """Only what is named here is kept: the rest tells who the user is."""
    words, slurm, gpu = metadata.get("args"), metadata.get("slurm"), metadata.get("gpu")
    facts = {
        "program": metadata.get("program"),
        "host": metadata.get("host"),
        "gpu": gpu_name(gpu) if isinstance(gpu, str) else None,
        "job_id": slurm.get("job_id", slurm.get("jobid")) if isinstance(slurm, dict) else None,
    }
    flags = from_arguments([str(word) for word in words]) if isinstance(words, list) else {}
    return flattened(flags | {key: str(fact) for key, fact in facts.items() if fact and isinstance(fact, str | int)})


def _local_time(stamp: Any) -> int | None:
    """W&B's time is UTC, whether or not it says so. Logs print local time."""
    try:
        moment = datetime.fromisoformat(stamp)
        return to_micros(moment.replace(tzinfo=moment.tzinfo or UTC).astimezone().replace(tzinfo=None))
    except (TypeError, ValueError, OverflowError, OSError):
        return None


def _recognises(head: bytes, path: str) -> bool:
    return bool(NAMES.fullmatch(os.path.basename(path))) and not _IS_A_LOG.search(head)


DOCUMENT = Document(KIND, _recognises, SettingsReader)
