"""What must be said about a run's files: damage, lines passed over, an unused engine, jobs that belong together."""

import shlex

from hub.analysis.chains import chains
from hub.errors import HubError
from hub.store.reader import Run
from hub.words import spell


def warnings(run: Run, *, lines: bool = True) -> list[str]:
    """Damaged files and, with `lines`, what was passed over in the logs."""
    found = [
        f"The file {name} in {run.folder} is damaged; `trainhub ingest --again` writes it anew."
        for name in run.damaged_copies()
    ]
    for source in run.manifest.sources if lines else ():
        for what, problem in source.problems.items():
            where = ", ".join(map(str, problem.lines)) + (", …" if problem.count > len(problem.lines) else "")
            found.append(
                f"{spell.plural(problem.count, 'line')} of {spell.short_path(source.path)} {what} (line {where})."
            )
        if source.truncated:
            found.append(f"{source.path} is a truncated or damaged archive; what it holds was read.")
    return found + (_step_notices(run) if lines and run.attempts else [])


def _step_notices(run: Run) -> list[str]:
    found, latest = [], run.attempts[-1]
    total, last = latest.record.config.get("total_steps"), latest.record.steps.last
    if isinstance(total, int) and last is not None and 0 < total < last and "total_steps" not in run.facts:
        found.append(
            f"Step {last:,} of {run.name} is beyond its total of {total:,}, so one of the two is wrong; "
            "see `trainhub explain` on its log."
        )
    if latest.stage > 1:
        found.append(
            f"{run.name} holds {latest.stage} stages, each with a count of its own. The last one is shown; the others "
            "are kept as superseded rows (`export --superseded`)."
        )
    return found


def engine_notes(run: Run) -> list[str]:
    note = run.attempts[-1].record.details.advice.get("no_engine") if run.attempts else None
    return [note] if note else []


def chain_hints(runs: list[Run]) -> list[str]:
    hints = []
    for folder, group in chains(runs).items():
        paths = (spell.short_path(source.path) for run in group for source in run.manifest.sources if source.present)
        names = ", ".join(run.name for run in group)
        hints.append(
            f"{names} resume one another from {folder}; join them with: trainhub ingest --run NAME {shlex.join(paths)}"
        )
    return hints


def left_out_of_query(error: HubError) -> str:
    return f"{error} Its steps and events are left out."
