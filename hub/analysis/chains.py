"""Finds separate runs that resume one another."""

from hub.store.reader import Run


def chains(runs: list[Run]) -> dict[str, list[Run]]:
    """For each checkpoint folder, the runs of which one loads the step that another saved there."""
    joined = {source.path: run for run in runs if len(run.manifest.sources) > 1 for source in run.manifest.sources}
    runs = [run for run in runs if any(joined.get(source.path, run) is run for source in run.manifest.sources)]
    savers: dict[tuple[str, int], Run] = {}
    for run in runs:
        for end in (attempt.record.end for attempt in run.attempts):
            if end.saved_to and end.checkpoint:
                savers[end.saved_to.rstrip("/"), end.checkpoint] = run
    linked: dict[str, dict[str, Run]] = {}
    for run in (run for run in runs if run.attempts):
        start = run.attempts[0].record.start
        folder = (start.loaded_from or "").rstrip("/")
        if start.loaded and (saver := savers.get((folder, start.loaded))) and saver is not run:
            linked.setdefault(folder, {}).update({saver.name: saver, run.name: run})
    return {folder: list(group.values()) for folder, group in linked.items()}
