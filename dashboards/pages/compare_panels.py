"""The tables of a comparison. The report renders the same ones."""

import os
from collections import Counter
from collections.abc import Mapping
from typing import Any

from dash import html

from dashboards.charts.pens import Pen, key
from dashboards.widgets import Node, card, data, pill, run_link, table
from hub.analysis.compare import Comparison
from hub.analysis.ranking import is_ascending
from hub.analysis.settings import short_name
from hub.store.file_names import natural
from hub.words import comparison as words
from hub.words import spell

_RUNS_ABREAST = 6


def lines_of(comparison: Comparison, pens: Mapping[str, Pen]) -> dict[str, tuple[str, Pen]]:
    """For each run, the name of the line that draws it, and its pen."""
    groups = {name: words.group_name(group) for group in comparison.groups or () for name in group.runs}
    return {name: (line := groups.get(name, name), pens[line]) for name in comparison.order}


def _ranking_head(comparison: Comparison, head: str, sort: str) -> Node:
    """A click ranks by its column, and a second one reverses that."""
    if sort != comparison.sort.removeprefix("-"):
        return html.Button(head, className="ranks", **data(sort=sort))
    arrow = "↑" if is_ascending(comparison.sort, comparison.runs[0]) else "↓"
    reverse = f"-{sort}" if sort == comparison.sort else sort
    return html.Button(f"{head}\N{NO-BREAK SPACE}{arrow}", className="ranks chosen", **data(sort=reverse))


def ranking(comparison: Comparison, pens: Mapping[str, Pen], *, links: bool = False) -> list[Node]:
    """A report has no pages to link to, and cannot rank anew."""
    heads, rows = words.comparison_table(comparison)
    lines, calm = lines_of(comparison, pens), words.interrupted_runs(comparison)
    folder = "".join(os.path.commonprefix(comparison.order).rpartition("/")[:2]) * links  # noqa: RUF071
    drawn = [
        [key(*lines[name], run_link(name, folder) if links else name), *cells, pill(status, calm=name in calm), cause]
        for name, *cells, status, cause in rows
    ]
    heads[0] += f" in {folder}" * bool(folder)
    sorts = dict(zip(heads, words.column_keys(comparison), strict=True))

    def titles(plain: list[str]) -> list[Node]:
        return [_ranking_head(comparison, head, sorts[head]) if links and head in sorts else head for head in plain]

    title, runs = words.ranking_title(comparison), table(titles(heads), drawn, "numbers")
    notes = [html.P(note, className="muted") for note in words.comparison_notes(comparison)]
    if comparison.difference:  # its sentence comes last, and is what people compare two runs for
        notes = [html.P(notes[-1].children), *notes[:-1]]
    if not comparison.groups:
        return [card(title, runs, html.Div(notes, className="remarks"))]
    heads, rows = words.group_table(comparison)
    groups = table(titles(heads), [[key(name, pens[name]), *cells] for name, *cells in rows], "numbers")
    each = html.Details([html.Summary(f"Each of the {spell.plural(len(drawn), 'run')}"), runs])
    return [card(title, groups, each, html.Div(notes, className="remarks"))]


def differing_settings(comparison: Comparison) -> Node:
    """A column for each run; for many runs, each value with the number that have it."""
    runs = comparison.runs
    distinct: dict[object, tuple[str, list[Any]]] = {}
    for name in sorted(runs[0].config, key=len):  # of two names for one setting, the longer says more
        values = [run.config[name] for run in runs]
        distinct[short_name(name), repr(values)] = name, values
    settings = sorted(distinct.values(), key=lambda pair: pair[0])
    if len(runs) <= _RUNS_ABREAST:
        heads, rows = [run.name for run in runs], [[name, *map(spell.setting, each)] for name, each in settings]
    else:
        heads, rows = ["Values, and how many runs have each"], [[name, _tally(each)] for name, each in settings]
    return card("Settings that differ", table(["Setting", *heads], rows, "values")) if rows else None


def by_size(value: object) -> tuple[bool, Any]:
    """Numbers, and then text."""
    return (False, value) if isinstance(value, int | float) else (True, natural(spell.setting(value)))


def _tally(values: list[Any]) -> str:
    counts = Counter(map(spell.setting, sorted(values, key=by_size)))
    return " · ".join(f"{value} ({count})" for value, count in counts.items())
