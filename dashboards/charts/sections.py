"""Where each metric's chart goes: pinned, at the top, or in the section of its prefix."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from dash import html

from dashboards.charts.figures import DIFFERENCE, METRIC, Charts
from dashboards.markup import Markup, Node
from dashboards.widgets import data
from hub.store.file_names import natural
from hub.words.metrics import ROLE_TITLES, metric_title
from parsers.model.schema import METRICS

_OTHER = "Other"
_FEWEST_ALIKE = 3  # names with no slash that make a section of their first word
_BUTTON = '<button class="{kind}" title="{title}" aria-label="{title}"{state}></button>'


@dataclass(frozen=True)
class Card:
    chart: str
    title: str
    subtitle: str = ""
    is_pinned: bool | None = None  # None if it cannot be
    is_wide: bool = False

    def markup(self) -> Markup:
        """Empty: the page draws it when it comes into sight."""
        pressed = f' aria-pressed="{str(self.is_pinned).lower()}"'
        pin = _BUTTON.format(kind="pin", title="Pin to the top", state=pressed) * (self.is_pinned is not None)
        download = _BUTTON.format(kind="save", title="Download as PNG", state="")
        subtitle = f" <small>{escape(self.subtitle)}</small>" * bool(self.subtitle)
        return Markup(
            f'<figure class="chart card{" wide" * self.is_wide}" data-chart="{escape(self.chart)}">'
            f"<figcaption><h3>{escape(self.title)}{subtitle} <i></i></h3>{pin}{download}</figcaption>"
            '<div class="plot"></div><p class="muted"></p></figure>'
        )


def by_prefix(metrics: Sequence[str]) -> dict[str, list[str]]:
    words = {name: re.split(r"[_. ]", name)[0] for name in metrics if "/" not in name and name not in METRICS}
    alike, sections = Counter(words.values()), dict[str, list[str]]()
    for name in sorted(metrics, key=natural):
        word = words.get(name, "")
        prefix = name.partition("/")[0] if "/" in name else word * (alike[word] >= _FEWEST_ALIKE)
        sections.setdefault(prefix or _OTHER, []).append(name)
    return dict(sorted(sections.items(), key=lambda section: (section[0] == _OTHER, natural(section[0]))))


def _card(charts: Charts, chart: str, pinned: Sequence[str] | None, *, is_wide: bool = False) -> Card:
    if chart == DIFFERENCE and charts.baseline:
        return Card(chart, "Loss minus the baseline's", charts.baseline.name, is_wide=True)
    metric = chart.removeprefix(METRIC)
    is_pinned = None if pinned is None else metric in pinned
    if metric in charts.roles and metric not in METRICS:
        title = ROLE_TITLES[charts.roles[metric]]
        return Card(chart, title, "" if metric == title.lower() else metric, is_pinned, is_wide)
    return Card(chart, metric_title(metric), "", is_pinned, is_wide)


def _even(cards: list[Card]) -> Node:
    """In rows that are as full as one another."""
    count = sum(not card.is_wide for card in cards)
    columns = count if count <= 4 else 3 if count in (5, 6, 9) else 4
    return html.Div([card.markup() for card in cards], className="charts", style={"--columns": max(columns, 1)})


def lead_charts(charts: Charts, pinned: Sequence[str] | None = None) -> Node:
    return _even([_card(charts, chart, pinned, is_wide=not index) for index, chart in enumerate(charts.lead)])


def section(title: str, metrics: Sequence[str], pinned: Sequence[str], *, even: bool = False) -> Node:
    cards = [Card(METRIC + metric, metric_title(metric), is_pinned=metric in pinned) for metric in metrics]
    grid = _even(cards) if even else html.Div([card.markup() for card in cards], className="charts grid")
    head = html.Summary([html.H2(title), html.Span(f"{len(cards):,}", className="muted")])
    return html.Details([head, grid], open=True, className="section", **data(section=title))
