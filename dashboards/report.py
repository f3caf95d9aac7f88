"""One HTML file that opens offline: the dashboard's own panels and figures, with Plotly inside."""

import json
from html import escape
from importlib.resources import files

from dash import html
from plotly.offline import get_plotlyjs

from dashboards.charts import figures
from dashboards.charts.area import legend
from dashboards.pages import run_panels
from dashboards.pages.compare import config_difference, sweep
from dashboards.view import View
from dashboards.widgets import Node, table
from hub.analysis.compare import compare
from hub.analysis.overview import Overview
from hub.analysis.series import Curves
from hub.analysis.summary import Summary, summarise
from hub.store.reader import Run

_PAGE = """<!doctype html><html lang="en"><head><meta charset="utf-8"><title>{title}</title>
<link rel="icon" href="data:,">
<meta name="viewport" content="width=device-width,initial-scale=1"><style>{style}</style></head>
<body class="report"><main>{body}</main><script>{plotly}</script><script>
document.querySelectorAll("[data-figure]").forEach((chart) => {{
  const {{ data, layout }} = JSON.parse(chart.dataset.figure);
  Plotly.newPlot(chart, data, layout, {config});
}});
</script></body></html>"""


def to_html(node: Node) -> str:
    """Dash's html components as markup. Text and attributes are always escaped."""
    if isinstance(node, list | tuple):
        return "".join(map(to_html, node))
    if node is None or isinstance(node, str):
        return escape(node or "")
    described = node.to_plotly_json()
    tag, properties = described["type"].lower(), described["props"]
    children = properties.pop("children", None)
    if "style" in properties:
        properties["style"] = ";".join(f"{key}:{value}" for key, value in properties["style"].items())
    attributes = "".join(f' {key.removesuffix("Name")}="{escape(value)}"' for key, value in properties.items())
    return f"<{tag}{attributes}>{to_html(children)}</{tag}>"


def _charts(curves: Curves, briefs: list[Overview], summary: Summary | None) -> Node:
    metrics = figures.chart_metrics(curves, [brief.run for brief in briefs], View(), difference=summary is None)
    charts = []
    for index, metric in enumerate(metrics):
        held = {"data-figure": json.dumps(figures.figure(curves, briefs, metric, View(), summary))}
        wide = index == 0 or metric == figures.DIFFERENCE
        charts.append(html.Div(html.Div(**held), className="chart card" + " wide" * wide))  # type: ignore[arg-type]
    return html.Div(charts, className="charts")


def render_report(runs: list[Run]) -> str:
    curves, summaries, body = Curves(), list(map(summarise, runs)), list[Node]()
    if len(runs) > 1:
        comparison = compare(runs)
        body += [
            html.H1(f"{len(runs)} runs"),
            *sweep(comparison),
            html.Div(legend(comparison.order), className="keys"),
        ]
        body += [
            _charts(curves, [summary.overview for summary in summaries], None),
            config_difference(comparison),
        ]
    for summary in summaries:
        config = table(["Setting", "Value", "Changes"], (list(row.values()) for row in run_panels.settings(summary)))
        body += [
            run_panels.heading(summary),
            *run_panels.verdict(summary),
            _charts(curves, [summary.overview], summary),
        ]
        body += [*run_panels.details(summary), html.Details([html.Summary("Config"), config], className="card")]
    return _PAGE.format(
        title=escape(runs[0].name if len(runs) == 1 else f"{len(runs)} runs") + " · trainhub",
        style=files("dashboards").joinpath("assets/style.css").read_text(encoding="utf-8"),
        body=to_html(body),
        plotly=get_plotlyjs(),
        config=json.dumps(figures.CONFIG),
    )
