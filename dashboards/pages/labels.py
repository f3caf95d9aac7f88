"""Tags, notes and the button that edits them."""

import json

from dash import html

from dashboards.visit import Visit
from dashboards.widgets import Node, data
from hub.store.labels import Labels


def label_button(visit: Visit, runs: dict[str, Labels]) -> Node:
    """Nothing, on a server that has no write token."""
    if visit.access == "read" or not runs:
        return None
    if visit.access != "write":
        return html.Button("Sign in to label", id="sign-in", className="button")
    held = json.dumps({name: vars(labels) for name, labels in runs.items()})
    return html.Button("Label…", id="label", className="button", **data(labels=held))


def chips(labels: Labels) -> list[Node]:
    hidden = [html.Span("hidden", className="pill")] * labels.hidden
    return [html.Span(tag, className="tag") for tag in labels.tags] + hidden
