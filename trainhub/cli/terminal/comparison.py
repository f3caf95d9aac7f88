"""What `compare` prints."""

from hub.analysis.compare import Comparison
from hub.words.comparison import comparison_notes, comparison_table, group_table, interrupted_runs, ranking_title
from trainhub.cli.terminal.tables import console, table, text


def print_comparison(comparison: Comparison) -> None:
    if comparison.groups:
        heads, rows = group_table(comparison)
        console().print(table(heads, rows))
        console().print()
    heads, rows = comparison_table(comparison)
    console().print(table(heads, rows, calm=interrupted_runs(comparison)))
    for note in (f"{ranking_title(comparison)}.", *comparison_notes(comparison)):
        console().print(text(note, "dim"))
