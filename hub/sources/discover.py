"""Turns files, folders and globs into jobs: the files of one run, and the names that it may take."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from hub.sources.families import PACKED, classify
from parsers.text.decoding import to_text

# Folders of checkpoints and tools hold thousands of files and no log.
_SKIPPED_FOLDER = re.compile(
    r"checkpoint[-_]\d+|iter_\d+|(?:epoch-?\d+[-_])?(?:global_)?step[-_]?\d+|wandb|__pycache__|node_modules|site-packages"
)
_NOT_LOGS = frozenset(
    ".pt .pth .bin .ckpt .safetensors .distcp .npy .npz .pkl .h5 .idx .arrow .parquet .model .onnx .gguf .tar .zip "
    ".tgz .so .pyc .py .ipynb .sh .sbatch .slurm .yaml .yml .toml .md .rst .html .csv .tsv .png .jpg .pdf .lock "
    ".tmp".split()
)
_SURELY_LOG = re.compile(r"\.(?:log|out|err)\b|(?:^|[._-])log(?:[._-]|$)")
_MAGIC = re.compile(r"[*?[]")


@dataclass
class Job:
    names: list[str]  # the first that is free is taken
    paths: list[str]
    named: bool = False  # by --run, which may add to a run that exists
    explicit: bool = False  # the user gave the file itself, so it is an error if it is no log

    @property
    def key(self) -> str:
        return self.names[0] if self.named else classify(self.paths[0]).family


@dataclass
class Found:
    jobs: list[Job] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    unreadable: list[OSError] = field(default_factory=list)
    passed_over: int = 0
    folders: set[str] = field(default_factory=set)


def is_surely_log(path: str) -> bool:
    return bool(_SURELY_LOG.search(os.path.basename(path)))


def discover(arguments: Iterable[str], run: str | None = None, store: str = "") -> Found:
    found = Found()
    files: dict[str, tuple[str, bool]] = {}  # path -> the folder that its name counts from, and whether it was named
    for argument in arguments:
        given = os.path.abspath(os.path.expanduser(argument))
        root, matches = given if os.path.isdir(given) else os.path.dirname(given), [given]
        if not os.path.lexists(given):
            root = os.path.dirname(_MAGIC.split(given)[0])
            matches = sorted(glob.glob(given, recursive=True)) if _MAGIC.search(given) else []
            found.missing += [] if matches else [argument]
        found.folders.add(root)
        for match in matches:
            if os.path.isdir(match):
                for path in _walk(match, store, found):
                    files.setdefault(path, (root, False))
            elif match == given or _may_be_log(match):
                files[match] = (root, match == given)
                found.folders.add(os.path.dirname(match))
            else:
                found.passed_over += 1
    if run is not None:
        found.jobs = [Job([run], list(files), True, any(named for _, named in files.values()))] if files else []
    else:
        found.jobs = _jobs(files)
    return found


def _may_be_log(path: str) -> bool:
    name = PACKED.sub("", os.path.basename(path))
    return os.path.splitext(name)[1].lower() not in _NOT_LOGS and not name.startswith((".", "events.out.tfevents"))


def _walk(top: str, store: str, found: Found) -> Iterator[str]:
    for folder, children, names in os.walk(top, onerror=found.unreadable.append):
        found.folders.add(folder)
        kept = [
            child
            for child in sorted(children)
            if not (child.startswith(".") or _SKIPPED_FOLDER.fullmatch(child) or os.path.join(folder, child) == store)
        ]
        logs = [name for name in sorted(names) if _may_be_log(name)]
        found.passed_over += sum(map(bool, map(_SKIPPED_FOLDER.fullmatch, children))) + len(names) - len(logs)
        children[:] = kept
        yield from (os.path.join(folder, name) for name in logs)


def _jobs(files: dict[str, tuple[str, bool]]) -> list[Job]:
    jobs: dict[str, Job] = {}
    for path, (root, explicit) in files.items():
        family = classify(path).family
        job = jobs.setdefault(family, Job(_names(path, root), []))
        job.paths.append(path)
        job.explicit |= explicit
    # Files that would share a name both take a longer one, so that neither is "the" train.log.
    rivals: dict[str, list[Job]] = {}
    for job in jobs.values():
        rivals.setdefault(job.names[0], []).append(job)
    for group in (group for group in rivals.values() if len(group) > 1):
        taken, ranks = Counter(name for job in group for name in job.names), list(map(_likeness, group))
        best = max(ranks)
        # But train.log need not yield to a train.json.
        keeper = group[ranks.index(best)] if ranks.count(best) == 1 else None
        for job in group:
            if job is not keeper:
                job.names = [name for name in job.names if taken[name] == 1] or job.names
    return list(jobs.values())


def _likeness(job: Job) -> int:
    """How much like a log a job's file is named."""
    return 2 if is_surely_log(job.paths[0]) else int(not job.paths[0].endswith(".json"))


def _names(path: str, root: str) -> list[str]:
    """The path below the given folder, then with more and more of its parents, then with its extension."""
    log_path = classify(path)
    parts = log_path.label.strip("/").split("/")
    below = log_path.label.startswith(root.rstrip("/") + "/")
    depth = len(os.path.relpath(log_path.label, root).split("/")) if below else 1
    names = ["/".join(parts[-count:]) for count in range(depth, len(parts) + 1)]
    extension = os.path.splitext(log_path.stream)[1]
    names[2:2] = [names[0] + extension] if extension else []
    names += [f"{names[0]}-{number}" for number in range(2, 10)]
    # A file's name may be in another encoding than the locale's.
    return [to_text(os.fsencode(name)) or "run" for name in names]
