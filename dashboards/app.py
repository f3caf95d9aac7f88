"""The Dash app. Each second a page asks whether its runs have changed, and is sent nothing while they have not."""

import contextlib
import zlib
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import flask
import numpy as np
from dash import ALL, ClientsideFunction, Dash, Input, Output, State, html, no_update
from dash.exceptions import PreventUpdate

from dashboards import figures, grids, pages, panels, state
from dashboards.view import View
from hub.analysis.columns import median
from hub.analysis.compare import compare
from hub.analysis.overview import by_attention
from hub.errors import HubError
from hub.store.reader import Run
from hub.words import spell
from parsers.model.schema import METRICS

_SHOWN_UNASKED = 6
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; font-src 'self' data:; "
    "script-src 'self' "
)


def _digest(value: object) -> int:
    return zlib.crc32(repr(value).encode(errors="replace"))


def _charted(hub: state.State, kind: str, view: View) -> list[Run]:
    """The chosen runs; on the list, with none chosen, those that are live or else the first few."""
    names = view.runs[:1] if kind == "run" else view.runs
    if kind == "runs" and not names:
        rows = [row for row in sorted(hub.listings(shared=True), key=by_attention) if row["last_step"] is not None]
        # A run that diverged would flatten all the others.
        usual = median(np.array([abs(row["loss"]) for row in rows if row["loss"]], float)) or 0
        rows = [row for row in rows if row["loss"] is None or abs(row["loss"]) <= max(10 * usual, 20)] or rows
        rows = [row for row in rows if view.search.lower() in row["name"].lower()] or rows
        names = tuple(row["name"] for row in sorted(rows, key=lambda row: row["status"] != "running")[:_SHOWN_UNASKED])
    found = []
    for name in names:
        with contextlib.suppress(HubError):  # removed or damaged; its own page says so
            found.append(hub.run(name))
    return found


def add_pages(server: flask.Flask, hub: state.State, prefix: str) -> None:
    app = Dash(
        __name__,
        server=server,  # type: ignore[arg-type]  # Dash takes a Flask app, though its hint omits that
        assets_folder=str(Path(__file__).with_name("assets")),
        requests_pathname_prefix=f"{prefix}/",
        routes_pathname_prefix="/",
        title="trainhub",
        update_title="",
        suppress_callback_exceptions=True,
        add_log_handler=False,
    )
    app.index_string = app.index_string.replace("{%favicon%}", f'<link rel="icon" href="{prefix}/assets/icon.svg">')
    app.layout = pages.shell(prefix)

    @app.callback(Output("page", "children"), Input("url", "pathname"), Input("url", "search"))
    def open_page(path: str | None, query: str | None) -> list[panels.Node]:
        kind = (path or "").removeprefix(prefix).strip("/")
        return pages.page(hub, kind if kind in ("run", "compare") else "runs", query or "", prefix)

    @app.callback(
        Output("version", "data"),
        Input("tick", "n_intervals"),
        State("kind", "data"),
        State("view", "data"),
        State("version", "data"),
    )
    def look_for_news(_: int | None, kind: str, query: str, known: int | None) -> int:
        view = View.parse(query)
        news: list[object] = [hub.store.stamp(run.name) for run in _charted(hub, kind, view)]
        with contextlib.suppress(HubError):
            if kind == "run" and view.runs:
                news.append(hub.summary(view.runs[0]).listing)
            else:
                news += [row for row in hub.listings(shared=True) if kind == "runs" or row["name"] in view.runs]
        if _digest(news) == known:
            raise PreventUpdate
        return _digest(news)

    _add_charts(app, hub, prefix)
    _add_runs(app, hub)
    _add_run(app, hub)
    _add_compare(app, hub)
    for function, inputs in {
        "onControl": Input({"control": ALL}, "value"),
        "onZoom": Input({"chart": ALL}, "relayoutData"),
        "onPoint": [Input({"chart": ALL}, "clickData"), State({"chart": ALL}, "figure")],
        "onSelect": Input("runs-grid", "selectedRows"),
        "onConfigSearch": Input("config-search", "value"),
    }.items():
        app.clientside_callback(ClientsideFunction("trainhub", function), inputs, prevent_initial_call=True)
    policy = _POLICY + " ".join(app.csp_hashes())

    @server.after_request
    def keep_to_this_host(response: flask.Response) -> flask.Response:
        response.headers["Content-Security-Policy"] = policy
        return response


def _add_charts(app: Dash, hub: state.State, prefix: str) -> None:
    @app.callback(
        Output("charts", "children"),
        Output("drawn", "data"),
        Output("chart-area", "hidden"),
        Output("legend", "children"),
        Output({"control": "metric"}, "options"),
        Output("download", "href"),
        Input("version", "data"),
        Input("view", "data"),
        State("kind", "data"),
        State("drawn", "data"),
        prevent_initial_call=True,
    )
    def lay_out(_: int, query: str, kind: str, drawn: list[Any] | None) -> tuple[Any, ...]:
        view = View.parse(query)
        runs = _charted(hub, kind, view)
        try:
            metrics = figures.chart_metrics(hub.curves, runs, view, difference=kind == "compare")
        except HubError:
            metrics = []
        names, extras = [run.name for run in runs], sorted({name for run in runs for name in run.extra_metrics})
        wanted = [metrics, _digest((names, extras))]
        if wanted == drawn:
            raise PreventUpdate
        graphs = [
            pages.graph(metric, wide=index == 0 or metric == figures.DIFFERENCE) for index, metric in enumerate(metrics)
        ]
        options = [
            name
            for name in dict.fromkeys([*view.metrics, *METRICS, *extras])
            if name in view.metrics or name not in metrics
        ]
        csv = f"{prefix}/api/export.csv?{urlencode({'run': names}, doseq=True)}"
        legend = [] if kind == "run" else panels.legend(names)
        return graphs if not drawn or drawn[0] != metrics else no_update, wanted, not metrics, legend, options, csv

    @app.callback(
        Output({"chart": ALL}, "figure"),
        Input("version", "data"),
        Input("view", "data"),
        Input({"chart": ALL}, "id"),
        State("kind", "data"),
    )
    def draw(_: int, query: str, charts: list[dict[str, str]], kind: str) -> list[figures.Figure]:
        view = View.parse(query)
        runs = _charted(hub, kind, view)
        if not runs or not charts:
            raise PreventUpdate
        try:
            summary = hub.summary(runs[0].name) if kind == "run" else None
            briefs = [hub.catalogue.get(run.name) for run in runs]
            return [figures.figure(hub.curves, briefs, chart["chart"], view, summary) for chart in charts]
        except HubError:
            raise PreventUpdate from None

    @app.callback(Output("drawer", "children"), Input("picked", "data"), prevent_initial_call=True)
    def show_log(picked: dict[str, Any] | None) -> panels.Node:
        if not picked:
            return None
        try:
            run, place = hub.run(str(picked["run"])), picked["place"]
            source, line, offset = map(
                int, place if isinstance(place, list) else hub.curves.origin(run, int(place)) or ()
            )
        except (HubError, KeyError, TypeError, ValueError):
            raise PreventUpdate from None
        file = run.source(source)
        title = [
            html.Strong(f"{spell.short_path(file.path) if file else run.name}:{line}", className="grow"),
            html.Button("Close", id="close-log", className="button"),
        ]
        return [html.Div(title, className="title"), panels.log_lines(run, source, line, offset)]


def _add_runs(app: Dash, hub: state.State) -> None:
    @app.callback(
        Output("runs-grid", "rowData"),
        Output("runs-grid", "style"),
        Output("tally", "children"),
        Output("listed", "hidden"),
        Output("welcome", "hidden"),
        Output("shown-runs", "data"),
        Input("version", "data"),
        State("shown-runs", "data"),
        prevent_initial_call=True,
    )
    def list_runs(_: int, shown: int) -> tuple[Any, ...]:
        rows = grids.run_rows(hub, hub.listings(shared=True))
        if (digest := _digest(rows)) == shown:
            raise PreventUpdate
        tally = " · ".join(f"{count} {status}" for status, count in Counter(row["status"] for row in rows).items())
        return rows, grids.grid_size(len(rows)), tally, not rows, bool(rows), digest


def _add_run(app: Dash, hub: state.State) -> None:
    @app.callback(
        Output("run-head", "children"),
        Output("run-details", "children"),
        Output("config-grid", "rowData"),
        Output("config", "hidden"),
        Output("shown", "data"),
        Input("version", "data"),
        State("view", "data"),
        State("shown", "data"),
        prevent_initial_call=True,
    )
    def describe(_: int, query: str, shown: list[int] | None) -> tuple[Any, ...]:
        try:
            summary = hub.summary((View.parse(query).runs or ("?",))[0])
        except HubError as error:
            return panels.card("This run cannot be shown", html.P(str(error))), None, [], True, None
        settings = panels.settings(summary)
        parts = [[panels.heading(summary), *panels.verdict(summary)], panels.details(summary), settings]
        digests = list(map(_digest, parts))
        # What has not changed is left alone, so that selected text and scroll positions stay.
        changed = [no_update if shown and shown[index] == digests[index] else part for index, part in enumerate(parts)]
        return *changed, not settings, digests


def _add_compare(app: Dash, hub: state.State) -> None:
    @app.callback(
        Output("sweep", "children"),
        Output("differing", "children"),
        Output({"control": "base"}, "options"),
        Input("version", "data"),
        Input({"control": "run"}, "value"),
        prevent_initial_call=True,
    )
    def tabulate(_: int, names: list[str] | None) -> tuple[Any, ...]:
        runs = _charted(hub, "compare", View.parse(urlencode({"run": names or []}, doseq=True)))
        if not runs:
            offered = spell.plural(len(hub.listings(shared=True)), "run")
            hint = f"Choose two or more of the {offered} above, or tick them on the Runs page."
            return panels.card("Nothing to compare yet", html.P(hint)), None, []
        try:
            comparison = compare(runs)
        except HubError as error:
            return panels.card("These runs cannot be compared", html.P(str(error))), None, []
        return panels.sweep(comparison), panels.config_difference(comparison), comparison.order
