"""What a run is called: its path below the folder that was given, or a longer one if that is taken."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from hub.sources.families import EVENTS, classify, run_of_log
from hub.store.sent import place_of
from parsers.text.decoding import to_text

_WRITTEN_AT = re.compile(r"tfevents\.(\d{9,10})\.")


def names_for(path: str, root: str, series: str = "") -> list[str]:
    """The path below the given folder, then with more and more of its parents, then with its extension.

    A sent log has the names that it would have had at home, after its origin.
    """
    if place := place_of(path):
        own_root = inner.name if (inner := place_of(f"{root}/")) else "/"
        run = run_of_log(place.name)
        names = _numbered([run]) if run else _names_for(place.name, os.path.normpath(own_root), series)
        return [f"{place.origin}/{name}" for name in names]
    return _names_for(path, root, series)


def _names_for(path: str, root: str, series: str) -> list[str]:
    log_path, folder = classify(path), os.path.dirname(path)
    label = log_path.label
    if log_path.sort == EVENTS and not f"{label}/".startswith(root.rstrip("/") + "/") and folder != root:
        label = folder  # as TensorBoard names it
    parts = label.strip("/").split("/")
    names = ["/".join(parts[-count:]) for count in range(_depth(label, root), len(parts) + 1)]
    if log_path.sort == EVENTS:
        own = "/".join(folder.strip("/").split("/")[-_depth(folder, root) :])
        written = _WRITTEN_AT.search(path)
        names[1:1] = [own, *([f"{own}/{datetime.fromtimestamp(int(written[1])):%Y%m%d-%H%M%S}"] if written else [])]
    elif label == log_path.home:
        names[1:1] = [f"{names[0]}/{os.path.basename(folder)}"] * (folder != label and not log_path.start_folder)
    elif extension := os.path.splitext(log_path.stream)[1]:
        names[2:2] = [names[0] + extension]
    if series:
        names = (
            [f"{name}-{series}" for name in names]
            if series.isdecimal()
            else [series, *(f"{n}/{series}" for n in names)]
        )
    return _numbered(names)


def _numbered(names: list[str]) -> list[str]:
    names = names + [f"{names[0]}-{number}" for number in range(2, 100)]
    # A file's name may be in another encoding than the locale's.
    return list(dict.fromkeys(to_text(os.fsencode(name)) or "run" for name in names))


def _depth(path: str, root: str) -> int:
    return len(os.path.relpath(path, root).split("/")) if path.startswith(root.rstrip("/") + "/") else 1


def unshared(choices: Sequence[list[str]], ranks: Sequence[int]) -> list[list[str]]:
    """Runs that would share a name all take a longer one, so that none is "the" train.log, unless one ranks highest."""
    rivals: dict[str, list[int]] = {}
    for index, names in enumerate(choices):
        rivals.setdefault(names[0], []).append(index)
    chosen = list(choices)
    for group in (group for group in rivals.values() if len(group) > 1):
        taken = Counter(name for index in group for name in choices[index])
        best = [index for index in group if ranks[index] == max(ranks[index] for index in group)]
        for index in group:
            if [index] != best:
                chosen[index] = [name for name in choices[index] if taken[name] == 1] or choices[index]
    return chosen
