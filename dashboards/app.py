"""The Dash app: the frame around every page, and the scripts that keep a page up to date."""

from pathlib import Path

import flask
import plotly
from dash import ALL, ClientsideFunction, Dash, Input, html
from dash.fingerprint import build_fingerprint

from dashboards.log_routes import add_log_routes
from dashboards.markup import Node
from dashboards.pages import compare, fleet, run, runs
from dashboards.refresh import add_refresh
from dashboards.state import State
from dashboards.visit import Page

_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; font-src 'self' data:; "
    "script-src 'self' "
)
_ASSETS = Path(__file__).with_name("assets")
_PAGES: dict[str, Page] = {"runs": runs, "run": run, "compare": compare, "fleet": fleet}


def shell(prefix: str) -> Node:
    links = [
        html.A("trainhub", href=f"{prefix}/", className="brand"),
        html.A("Runs", href=f"{prefix}/", id="go-runs"),
        html.A("Compare", href=f"{prefix}/compare", id="go-compare"),
        html.A("Fleet", href=f"{prefix}/fleet", id="go-fleet"),
    ]
    theme = html.Button("◐", id="theme", title="Light or dark")
    return html.Div([html.Header([*links, theme]), html.Main(id="page")])


def _head(prefix: str) -> str:
    """With every module named at once, so that a slow line does not find them one import at a time."""
    modules = (path.name for path in sorted((_ASSETS / "modules").glob("*.js")))
    preloads = "".join(f'<link rel="modulepreload" href="{prefix}/assets/modules/{name}">' for name in modules)
    # Dash serves Plotly's script, and lets a browser keep it for good if its name has the version.
    script = build_fingerprint("package_data/plotly.min.js", plotly.__version__, 0)
    plotly_script = f'<meta name="plotly" content="{prefix}/_dash-component-suites/plotly/{script}">'
    return f'<link rel="icon" href="{prefix}/assets/icon.svg">{plotly_script}{preloads}'


def add_pages(server: flask.Flask, hub: State, prefix: str) -> None:
    app = Dash(
        __name__,
        server=server,  # type: ignore[arg-type]  # Dash takes a Flask app, though its hint omits that
        assets_folder=str(_ASSETS),
        assets_path_ignore=["modules"],  # main.mjs imports them
        requests_pathname_prefix=f"{prefix}/",
        routes_pathname_prefix="/",
        title="trainhub",
        update_title="",
        suppress_callback_exceptions=True,
        add_log_handler=False,
    )
    app.index_string = app.index_string.replace("{%favicon%}", _head(prefix))
    app.layout = shell(prefix)
    app.clientside_callback(
        ClientsideFunction("trainhub", "onControl"), Input({"control": ALL}, "value"), prevent_initial_call=True
    )
    add_refresh(server, hub, prefix, _PAGES)
    add_log_routes(server, hub)
    policy = _POLICY + " ".join(app.csp_hashes())

    @server.after_request
    def keep_to_this_host(response: flask.Response) -> flask.Response:
        response.headers["Content-Security-Policy"] = policy
        return response
