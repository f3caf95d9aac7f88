"""A run's labels in words."""

from hub.store.labels import Labels
from hub.store.reader import Run


def label_lines(labels: Labels) -> list[str]:
    marks = [f"tags: {', '.join(labels.tags)}"] * bool(labels.tags) + ["hidden"] * labels.hidden
    return [" · ".join(marks)] * bool(marks) + (f"note: {labels.note}".splitlines() if labels.note else [])


def label_warnings(run: Run) -> list[str]:
    return [
        f"A label of {job.name} cannot be read and is left out; set it again, or delete {path}."
        for job in run.members or [run]
        for path in job.stored_labels.damaged
    ]
