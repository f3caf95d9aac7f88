"""`trainhub label`."""

from typing import Annotated

import typer

from hub.words.spell import printable
from trainhub.cli.common import open_store, warn
from trainhub.cli.options import JsonOption, StoreOption
from trainhub.cli.set_rm_rename import StoredRunsArgument, stored_runs


def label(
    runs: StoredRunsArgument,
    tag: Annotated[list[str] | None, typer.Option("--tag", metavar="TAG", help="Add a tag; repeatable.")] = None,
    untag: Annotated[list[str] | None, typer.Option(metavar="TAG", help="Remove a tag; repeatable.")] = None,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="Replace the note; '' removes it.")] = None,
    hide: Annotated[bool | None, typer.Option("--hide/--unhide", help="Leave out of lists, or put back.")] = None,
    json: JsonOption = False,
    store: StoreOption = None,
) -> None:
    """Tag, annotate or hide runs, and print their labels."""
    from hub.analysis import labelling
    from hub.analysis.catalogue import Catalogue
    from hub.plain import to_json
    from hub.store.labels import LabelChange
    from hub.words.labels import label_lines, label_warnings

    change, catalogue = LabelChange(tag or (), untag or (), note, hide), Catalogue(open_store(store))
    meant = stored_runs(catalogue, runs)
    found = labelling.label(catalogue, list(meant), change)
    for warning in label_warnings(catalogue.store.labels(job) for jobs in meant.values() for job in jobs):
        warn(warning)
    if json:
        print(to_json(found, 2))
        return
    for name, labels in found.items():
        print(*map(printable, [name, *(label_lines(labels) or ["no labels"])]), sep="\n  ")
