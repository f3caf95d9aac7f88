"""What only `run --to` knows of a log. It lies beside the log, so that a later `send` can deliver it."""

from __future__ import annotations

import contextlib
import json
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

from hub.store.files import put
from hub.store.launches import Launch


@dataclass
class JobNote:
    run: str | None = None
    # Where several logs go to one run, this tells a new one from an earlier one that began with the same bytes.
    fresh: str | None = None
    launches: list[Launch] = field(default_factory=list)  # until the hub has the last one's end
    copy: int | None = None  # the log's, among those of the run


def _path(log: str) -> Path:
    return Path(log).with_name(f".{Path(log).name}.job")


def read_note(log: str) -> JobNote | None:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        said = json.loads(_path(log).read_bytes())
        return JobNote(said["run"], said["fresh"], list(map(Launch.load, said["launches"])), said["copy"])
    return None


def write_note(log: str, note: JobNote) -> None:
    with contextlib.suppress(OSError):
        put(_path(log), json.dumps(vars(note) | {"launches": [launch.dump() for launch in note.launches]}).encode())


def retire_note(log: str, note: JobNote) -> None:
    """The run's name stays, or the log would be sent again under its own."""
    if note.run:
        write_note(log, replace(note, launches=[]))
        return
    with contextlib.suppress(OSError):
        _path(log).unlink()


def remedy(log: str, url: str, origin: str | None, token_file: str | None) -> str:
    flags = {"--to": url, "--origin": origin, "--token-file": token_file}
    words = [
        "trainhub",
        "send",
        log,
        *(word for flag, value in flags.items() if value for word in (flag, value)),
        "--once",
    ]
    return f"`{shlex.join(words)}` sends the rest, with the exit code."
