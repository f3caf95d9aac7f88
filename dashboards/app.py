"""The Dash app. Each second a page asks whether its runs have changed, and is sent nothing while they have not."""

import contextlib
from pathlib import Path

import flask
from dash import ALL, ClientsideFunction, Dash, Input, Output, State, dcc, html
from dash.exceptions import PreventUpdate

from dashboards import state
from dashboards.charts.area import add_charts, charted
from dashboards.pages import compare, fleet, run, runs
from dashboards.pages.log_view import add_log_view
from dashboards.view import View
from dashboards.widgets import Node, digest
from hub.errors import HubError
from hub.words.listings import listing

_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; font-src 'self' data:; "
    "script-src 'self' "
)
_PAGES = {"runs": runs, "run": run, "compare": compare, "fleet": fleet}


def shell(prefix: str) -> Node:
    links = [
        html.A("trainhub", href=f"{prefix}/", className="brand"),
        html.A("Runs", href=f"{prefix}/"),
        html.A("Compare", href=f"{prefix}/compare"),
        html.A("Fleet", href=f"{prefix}/fleet"),
    ]
    theme = html.Button("◐", id="theme", title="Light or dark")
    return html.Div(
        [dcc.Location(id="url"), html.Header([*links, theme]), html.Main(id="page"), html.Aside(id="drawer")]
    )


def page(hub: state.State, kind: str, query: str, prefix: str) -> list[Node]:
    view = View.parse(query)
    body = _PAGES[kind].layout(hub, view, prefix)
    if kind == "fleet":  # it polls by itself, since the stores below set off the charts' callbacks
        return [*body, dcc.Store(id="picked")]
    # `version` changes when the store does, and `drawn` says which charts there are.
    stores = {"view": query, "kind": kind, "version": None, "drawn": None, "picked": None}
    return [
        *body,
        dcc.Interval(id="tick", interval=1000),
        *(dcc.Store(id=name, data=data) for name, data in stores.items()),
    ]


def add_pages(server: flask.Flask, hub: state.State, prefix: str) -> None:
    app = Dash(
        __name__,
        server=server,  # type: ignore[arg-type]  # Dash takes a Flask app, though its hint omits that
        assets_folder=str(Path(__file__).with_name("assets")),
        assets_path_ignore=["modules"],  # main.mjs imports them
        requests_pathname_prefix=f"{prefix}/",
        routes_pathname_prefix="/",
        title="trainhub",
        update_title="",
        suppress_callback_exceptions=True,
        add_log_handler=False,
    )
    app.index_string = app.index_string.replace("{%favicon%}", f'<link rel="icon" href="{prefix}/assets/icon.svg">')
    app.layout = shell(prefix)

    @app.callback(Output("page", "children"), Input("url", "pathname"), Input("url", "search"))
    def open_page(path: str | None, query: str | None) -> list[Node]:
        kind = (path or "").removeprefix(prefix).strip("/")
        return page(hub, kind if kind in _PAGES else "runs", query or "", prefix)

    @app.callback(
        Output("version", "data"),
        Input("tick", "n_intervals"),
        State("kind", "data"),
        State("view", "data"),
        State("version", "data"),
    )
    def look_for_news(_: int | None, kind: str, query: str, known: int | None) -> int:
        view = View.parse(query)
        news: list[object] = [hub.catalogue.stamp(shown.name) for shown in charted(hub, kind, view)]
        with contextlib.suppress(HubError):
            if kind == "run" and view.runs:
                summary = hub.summary(view.runs[0])
                news.append(listing(summary.overview, summary.status))
            else:
                rows = hub.listings(shared=True) + hub.listings(shared=True, chains=True)
                news += [row for row in rows if kind == "runs" or row.name in view.runs]
        if digest(news) == known:
            raise PreventUpdate
        return digest(news)

    add_charts(app, hub, prefix)
    add_log_view(app, hub)
    for module in _PAGES.values():
        module.add_callbacks(app, hub)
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
