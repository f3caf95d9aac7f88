"""All runs over a period: the hours, the causes, the hosts and the checkpoint advice."""

import contextlib
import time

from dash import dcc, html

from dashboards import state
from dashboards.view import View, query_of
from dashboards.visit import Content, Visit
from dashboards.widgets import Node, card, run_link
from hub.analysis.fleet import Fleet, fleet
from hub.analysis.ledger import stored
from hub.analysis.period import Period
from hub.errors import HubError
from hub.words import fleet as words
from hub.words import fleet_tables, spell
from hub.words.fleet_tables import Cell, Sheet

_PERIODS = {"24 hours": "24h", "7 days": "7d", "30 days": "30d", "All time": ""}
_MOST_ROWS, _MOST_NAMES = 50, 4


def layout(visit: Visit) -> list[Node]:
    view = visit.view

    def link(since: str) -> str:
        return f"{visit.prefix}/fleet{query_of(since=[since] * bool(since), run=view.runs)}".rstrip("?")

    presets = [
        html.A(name, href=link(since), className="chosen" * ((since, "") == (view.since, view.until)))
        for name, since in _PERIODS.items()
    ]
    # A plain form, so that the period lands in the link and in the browser's history.
    fields = [
        html.Label([key.capitalize(), dcc.Input(value=value, name=key, placeholder=hint)])
        for key, value, hint in (("since", view.since, "date or 14d"), ("until", view.until, "now"))
    ]
    kept = [html.Div(dcc.Input(value=name, name="run", type="hidden"), hidden=True) for name in view.runs]
    form = html.Form([*fields, *kept, html.Button("Show", className="button", type="submit")], className="period")
    title = [html.H1("Fleet", className="grow"), html.Nav(presets, className="periods"), form]
    return [html.Div(title, className="title"), html.Div(id="fleet", className="stack fleet")]


def news(visit: Visit) -> list[object]:
    """Changes with a run, and each minute for a period, which may be counted back from now."""
    hub, view = visit.hub, visit.view
    found: list[object] = [time.time() // 60] if view.since or view.until else []
    with contextlib.suppress(HubError):
        chosen = stored(hub.catalogue, view.runs)
        found += [account.stamp for account in hub.ledger.accounts(chosen, shared=True)]
    return found


def panels(hub: state.State, view: View) -> list[Node]:
    try:
        found = fleet(hub.ledger, Period.parse(view.since, view.until), stored(hub.catalogue, view.runs), shared=True)
    except HubError as error:
        return [html.P(str(error), className="note")]
    only = [f"only {', '.join(view.runs)}"] if view.runs else []
    about = html.P(" · ".join(words.headline(found) + only), className="muted")
    damage = [html.P(note, className="note") for note in words.damage_notes(found)]
    if not found.runs:
        return [about, *damage, card("Nothing to count", html.P(words.nothing_ran(found)))]
    return [
        about,
        *damage,
        _tiles(found),
        html.Div([_causes(found), _hosts(found)], className="pair"),
        _card(fleet_tables.recurring(found)),
        _checkpoints(found),
        _card(fleet_tables.runs(found)),
        *(html.P(note, className="muted") for note in words.notes(found)),
    ]


def _tiles(found: Fleet) -> Node:
    usage, caveats = found.usage, found.caveats
    measured = usage.attempts - caveats.no_clock - caveats.no_gpu_count
    figures = [
        ("GPU-hours", words.hours(usage.total_gpu_hours), f"from {measured:,} of {usage.attempts:,} attempts"),
        *(
            (name, words.share(value, usage), "" if value is None else f"{words.hours(value)} GPU-hours")
            for name, value in (("Useful", usage.useful_gpu_hours), ("Lost", usage.lost_gpu_hours))
        ),
        ("Waiting for restarts", words.hours_long(usage.down_hours), "holds no GPUs"),
        ("Faults", f"{usage.faults:,}", "not time limits or Ctrl-C"),
        ("Between faults", words.hours_long(found.mtbf.hours), words.rate_basis(found) or "of running"),
    ]
    tiles = [html.Div([html.Span(a), html.Strong(b), html.Small(c)], className="tile") for a, b, c in figures]
    return html.Div(tiles, className="tiles")


def _causes(found: Fleet) -> Node:
    sheet, most = fleet_tables.causes(found), max((cause.gpu_hours or 0 for cause in found.causes), default=0)
    bars = [
        html.Div(className=f"bar {cause.ended_by or ''}", style={"width": f"{(cause.gpu_hours or 0) / most:.1%}"})
        if cause.gpu_hours
        else None
        for cause in found.causes
    ]
    about = "Lost: the steps redone, the time from the last step to the job's end, and the next start-up."
    return _card(sheet, html.P(about, className="muted"), bars=bars) or card(sheet.title, html.P("No attempt failed."))


def _hosts(found: Fleet) -> Node:
    flag = words.exclude_flag(found)
    copy = [html.Code(flag, id="exclude"), html.Button("Copy", id="copy-exclude", className="button")]
    return _card(fleet_tables.hosts(found), html.Div(copy, className="exclude-list") if flag else None)


def _checkpoints(found: Fleet) -> Node:
    items = []
    for advice in found.checkpoints[:_MOST_ROWS]:
        verdict, details = fleet_tables.advice_lines(advice)
        lines = [html.P(verdict, className="remedy" if advice.suggested_s else "")]
        items.append(html.Div([run_link(advice.run), *lines, *(html.P(line, className="muted") for line in details)]))
    listed = html.Div(items, className="advice")
    return card("Checkpoints", listed, _more(len(found.checkpoints))) if items else None


def _more(count: int) -> Node:
    return (
        html.P(f"… {count - _MOST_ROWS:,} more; /api/fleet has all.", className="muted") if count > _MOST_ROWS else None
    )


def _cell(head: str, cell: Cell) -> Node:
    if isinstance(cell, str):
        return html.Span(cell, className=f"pill {cell}") if cell and head in ("ended by", "advice") else cell
    earlier = [html.Span(f"and {len(cell) - _MOST_NAMES:,} earlier", className="muted")] * (len(cell) > _MOST_NAMES)
    return html.Div([*map(run_link, cell[-_MOST_NAMES:]), *earlier], className="names")


def _card(sheet: Sheet, *below: Node, bars: list[Node] | None = None) -> Node:
    if not (rows := sheet.rows[:_MOST_ROWS]):
        return None
    kept = {i: head for i, head in enumerate(sheet.heads) if any(row[i] not in ("", spell.MISSING) for row in rows)}
    kinds = {i: "figure" if head in sheet.figures else "prose" * (head == sheet.prose) for i, head in kept.items()}
    heads = [html.Th(head[0].upper() + head[1:], className=kinds[i]) for i, head in kept.items()]
    body = [[html.Td(_cell(head, row[i]), className=kinds[i]) for i, head in kept.items()] for row in rows]
    if bars:
        heads.append(html.Th(className="bars"))
        body = [[*cells, html.Td(bar, className="bars")] for cells, bar in zip(body, bars, strict=False)]
    table = html.Table([html.Thead(html.Tr(heads)), html.Tbody([html.Tr(cells) for cells in body])])
    notes = (html.P(note, className="muted") for note in sheet.notes)
    return card(sheet.title, html.Div(table, className="scrolls"), _more(len(sheet.rows)), *below, *notes)


def content(visit: Visit) -> Content:
    return Content({"fleet": panels(visit.hub, visit.view)})
