"""The toolbar and the charts of a page."""

from dash import dcc, html

from dashboards.charts.figures import METRIC, Charts
from dashboards.charts.pens import legend
from dashboards.charts.sections import by_prefix, lead_charts, section
from dashboards.view import View, query_of
from dashboards.visit import Content, Offer, Visit
from dashboards.widgets import Node, control, notes, picker
from hub.errors import HubError
from hub.store.file_names import natural
from hub.words import spell
from hub.words.metrics import metric_title

_AXES = {"step": "Step", "tokens": "Tokens", "samples": "Samples", "elapsed": "Elapsed", "wall": "Wall time"}


def chart_area(view: View, *between: Node) -> Node:
    """The first charts, then the page's own panels, then every other metric. The toolbar stays in sight for all."""
    axis = dcc.RadioItems(_AXES, view.axis, id=control("x"), inline=True, className="segments")
    scale = dcc.Checklist({"1": "Log scale"}, ["1"] * view.log, id=control("log"), inline=True, className="segments")
    smoothing = dcc.Slider(
        0, 0.99, 0.01, value=view.smoothing, marks=None, id=control("smooth"), allow_direct_input=False
    )
    bar = [
        axis,
        scale,
        html.Div([html.Span("Smoothing"), smoothing], className="smoothing"),
        dcc.Input(view.find, id=control("find"), type="search", placeholder="Search metrics…", className="search"),
        picker("add", "Add a metric…"),
        html.Div(id="chart-actions", className="actions"),
    ]
    parts = [html.Div(bar, className="toolbar"), html.Div(id="charts", className="stack"), *between]
    return html.Div([*parts, html.Div(id="more-charts", className="stack")], id="chart-area", className="stack")


def chart_content(visit: Visit, charts: Charts, *above: Node) -> Content:
    try:
        metrics = charts.owners
    except HubError as error:
        return Content({"charts": notes([str(error)]), "more-charts": None})
    if not metrics:
        return Content({"charts": None, "more-charts": None})
    view = visit.view
    pinned = [metric for metric in dict.fromkeys((*view.pinned, *visit.remembered)) if metric in metrics]
    top = [*above, legend(charts.pens) if not charts.summary else None]
    if absent := [metric for metric in view.pinned if metric not in metrics]:
        top += notes([f"No run here has {spell.some(absent, 8)}."])
    if words := view.find.lower().split():
        found = [name for name in metrics if all(word in f"{name} {metric_title(name)}".lower() for word in words)]
        top += [html.P(f"{len(found):,} of {spell.plural(len(metrics), 'metric')} match.", className="muted")]
        top, rest = top + [section(*each, pinned) for each in by_prefix(found).items()], []
    else:
        top += [section("Pinned", pinned, pinned, even=True) if pinned else None, lead_charts(charts, pinned)]
        others = [name for name in metrics if "/" in name or METRIC + name not in charts.lead]
        rest = [section(*each, pinned) for each in by_prefix(others).items()]
    csv = f"{visit.prefix}/api/export.csv{query_of(run=[run.name for run in charts.runs])}"
    actions = [
        html.Button("Reset zoom", id="reset-zoom", className="button") if view.zoom else None,
        html.A("CSV", href=csv, className="button", title="Every step of these runs"),
    ]
    offered = sorted((name for name in metrics if name not in pinned and METRIC + name not in charts.lead), key=natural)
    return Content(
        {"charts": top, "more-charts": rest, "chart-actions": actions},
        {"add": Offer(offered)},
        {"find": {"placeholder": f"Search {spell.plural(len(metrics), 'metric')}…"}},
        charts=charts,
    )
