"""A run's labels in words."""

from collections.abc import Iterable

from hub.store.labels import Labels, StoredLabels


def label_lines(labels: Labels) -> list[str]:
    marks = [f"tags: {', '.join(labels.tags)}"] * bool(labels.tags) + ["hidden"] * labels.hidden
    return [" · ".join(marks)] * bool(marks) + (f"note: {labels.note}".splitlines() if labels.note else [])


def label_warnings(runs: Iterable[StoredLabels]) -> list[str]:
    return [
        f"The label in {path} cannot be read and is left out; set it again, or delete that file."
        for run in runs
        for path in run.damaged
    ]
