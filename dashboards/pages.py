"""The skeleton of each page. Callbacks in `app` fill the parts that change."""

from typing import Any

from dash import dcc, html

from dashboards import grids
from dashboards.figures import CONFIG
from dashboards.panels import Node, card
from dashboards.state import State
from dashboards.view import View

_AXES = {"step": "Step", "tokens": "Tokens", "samples": "Samples", "elapsed": "Elapsed", "wall": "Wall time"}


def shell(prefix: str) -> Node:
    links = [
        html.A("trainhub", href=f"{prefix}/", className="brand"),
        html.A("Runs", href=f"{prefix}/"),
        html.A("Compare", href=f"{prefix}/compare"),
    ]
    theme = html.Button("◐", id="theme", title="Light or dark")
    return html.Div(
        [dcc.Location(id="url"), html.Header([*links, theme]), html.Main(id="page"), html.Aside(id="drawer")]
    )


def page(state: State, kind: str, query: str, prefix: str) -> list[Node]:
    view = View.parse(query)
    body = {"run": _run, "compare": _compare}.get(kind, _runs)(state, view, prefix)
    # `version` changes when the store does, and `drawn` says which charts there are.
    stores = {"view": query, "kind": kind, "version": None, "drawn": None, "picked": None}
    return [
        *body,
        dcc.Interval(id="tick", interval=1000),
        *(dcc.Store(id=name, data=data) for name, data in stores.items()),
    ]


def graph(metric: str, wide: bool) -> Node:
    blank = {
        "layout": {
            "paper_bgcolor": "rgba(0,0,0,0)",
            "plot_bgcolor": "rgba(0,0,0,0)",
            "xaxis": {"visible": False},
            "yaxis": {"visible": False},
        }
    }
    config: Any = CONFIG
    return html.Div(
        dcc.Graph(id={"chart": metric}, figure=blank, config=config, responsive=True),
        className="chart card" + " wide" * wide,
    )


def _control(name: str) -> dict[str, str]:
    """A control's id names its key in the URL."""
    return {"control": name}


def _charts(view: View) -> Node:
    axis = dcc.RadioItems(_AXES, view.axis, id=_control("x"), inline=True, className="segments")
    scale = dcc.Checklist({"1": "Log scale"}, ["1"] * view.log, id=_control("log"), inline=True, className="segments")
    smoothing = dcc.Slider(
        0, 0.99, 0.01, value=view.smoothing, marks=None, id=_control("smooth"), allow_direct_input=False
    )
    more = dcc.Dropdown(
        list(view.metrics), list(view.metrics), multi=True, placeholder="Add a metric…", id=_control("metric")
    )
    bar = [
        axis,
        scale,
        html.Div([html.Span("Smoothing"), smoothing], className="smoothing"),
        html.Div(more, className="grow"),
        html.Button("Reset zoom", id="reset-zoom", className="button", hidden=view.low is None),
        html.A("CSV", id="download", className="button", title="Every step of these runs"),
    ]
    parts = [
        html.Div(bar, className="toolbar"),
        html.Div(id="legend", className="keys"),
        html.Div(id="charts", className="charts"),
    ]
    return html.Div(parts, id="chart-area", className="stack", hidden=True)


def _runs(state: State, view: View, prefix: str) -> list[Node]:
    rows = grids.run_rows(state, state.listings())
    welcome = card(
        "No runs yet",
        html.P("Point trainhub at the logs that your jobs already write. Runs appear here as they are read."),
        html.Pre("trainhub serve logs/\ntrainhub ingest slurm-123.out\ntrainhub run -- torchrun pretrain_gpt.py …"),
        html.P(f"This page shows the store {state.store.path}.", className="muted"),
    )
    search = dcc.Input(view.search, id=_control("q"), type="search", placeholder="Filter runs…", className="search")
    title = [
        html.H1("Runs"),
        html.Span(id="tally", className="muted grow"),
        search,
        html.A("Compare", id="to-compare", className="button", href=f"{prefix}/compare"),
    ]
    listed = html.Div(
        [html.Div(title, className="title"), grids.runs_grid(rows, view)],
        id="listed",
        className="stack",
        hidden=not rows,
    )
    return [html.Div(welcome, id="welcome", hidden=bool(rows)), listed, _charts(view), dcc.Store(id="shown-runs")]


def _run(state: State, view: View, prefix: str) -> list[Node]:
    search = dcc.Input(id="config-search", type="search", placeholder="Search the config…", className="search")
    config = html.Div(card("Config", search, grids.config_grid()), id="config", hidden=True)
    return [
        html.Div(id="run-head", className="stack"),
        _charts(view),
        html.Div(id="run-details", className="stack"),
        config,
        dcc.Store(id="shown"),
    ]


def _compare(state: State, view: View, prefix: str) -> list[Node]:
    names = list(dict.fromkeys([*view.runs, *(row["name"] for row in state.listings())]))
    runs = dcc.Dropdown(names, list(view.runs), multi=True, placeholder="Choose runs…", id=_control("run"))
    baseline = dcc.Dropdown(
        list(view.runs), view.baseline or None, placeholder="Baseline: the first run", id=_control("base")
    )
    title = [html.H1("Compare"), html.Div(runs, className="grow"), html.Div(baseline, className="baseline")]
    return [
        html.Div(title, className="title"),
        html.Div(id="sweep", className="stack"),
        _charts(view),
        html.Div(id="differing"),
    ]
