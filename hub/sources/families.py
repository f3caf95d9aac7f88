"""Which files plainly belong to one run, going by their paths alone."""

import os
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from hub.store.timeline import natural

PACKED = re.compile(r"\.(?:gz|zst|bz2|xz)$")
_ROTATED = re.compile(r"(.+\.(?:log|out|err|txt|jsonl))(?:\.(\d{1,3})|[.-](\d{4}-?\d\d-?\d\d[\d_T-]{0,12}))")
_TORCHRUN = re.compile(r"(.*)/attempt_(\d{1,6})/(\d{1,6}/std(?:out|err)\.log)")
_RANK = re.compile(r"rank[_-]?\d{1,6}(_[^.]+)?\.(?:log|txt)")
_SERIES = re.compile(r"(.*)/(?:log\.\d{8}\.txt|train_stats/\d{1,6}\.jsonl)")


@dataclass(frozen=True)
class LogPath:
    family: str  # the files of a family are one run
    label: str  # the path that names the run
    stream: str
    order: tuple[Any, ...]  # oldest first
    rotated: bool = False
    launch: int | None = None


@lru_cache(maxsize=50_000)
def classify(path: str) -> LogPath:
    """`path` is absolute."""
    base = PACKED.sub("", path)
    age: tuple[int, Any] = (2, 0)
    if rotation := _ROTATED.fullmatch(base):
        base, age = rotation[1], (0, -int(rotation[2])) if rotation[2] else (1, rotation[3])
    folder, name = os.path.split(base)
    stem, extension = os.path.splitext(base)
    if not re.fullmatch(r"\.[A-Za-z]{1,6}", extension):  # `lr-0.001` has no extension
        stem, extension = base, ""
    family, label, stream, launch = base, stem, base, None
    if torchrun := _TORCHRUN.fullmatch(base):
        family, label, stream, launch = f"{torchrun[1]}/attempt_*", torchrun[1], torchrun[3], int(torchrun[2])
    elif rank := _RANK.fullmatch(name):
        family, label = f"{folder}/rank_*{rank[1] or ''}", folder + (rank[1] or "")
    elif series := _SERIES.fullmatch(base):
        family = stream = f"{folder}/*{extension}"
        label = series[1]
    elif extension in (".out", ".err"):
        family = f"{stem}.out"
    return LogPath(family, label, stream, (natural(base), age, path == base), base != path, launch)


def rotations(path: str) -> list[str]:
    """The rotated and packed files beside this one, of the same stream."""
    folder, name = os.path.split(path)
    stream = classify(path).stream
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    beside = (os.path.join(folder, other) for other in names if other.startswith(name.partition(".")[0]))
    return [
        other for other in beside if other != path and (found := classify(other)).rotated and found.stream == stream
    ]
