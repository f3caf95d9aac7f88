"""What only `run --to` knows of a log. It lies beside the log until the hub has it, so that `send` can deliver it."""

from __future__ import annotations

import contextlib
import json
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from hub.store.files import put
from hub.store.launches import Launch


@dataclass
class JobNote:
    run: str | None = None
    # Where several logs go to one run, this tells a new one from an earlier one that began with the same bytes.
    fresh: str | None = None
    launches: list[Launch] = field(default_factory=list)


def _path(log: str) -> Path:
    return Path(log).with_name(f".{Path(log).name}.unsent")


def read_note(log: str) -> JobNote | None:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        said = json.loads(_path(log).read_bytes())
        return JobNote(said["run"], said["fresh"], list(map(Launch.load, said["launches"])))
    return None


def write_note(log: str, note: JobNote) -> None:
    with contextlib.suppress(OSError):
        put(_path(log), json.dumps(vars(note) | {"launches": [launch.dump() for launch in note.launches]}).encode())


def remove_note(log: str) -> None:
    with contextlib.suppress(OSError):
        _path(log).unlink()


def remedy(log: str, url: str, origin: str | None) -> str:
    words = ["trainhub", "send", log, "--to", url, *(["--origin", origin] if origin else []), "--once"]
    return f"`{shlex.join(words)}` sends the rest, with the exit code."
