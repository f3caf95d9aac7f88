"""Several runs side by side."""

from functools import partial

from dash import html

from dashboards.charts.against import AGAINST, against
from dashboards.charts.figures import Charts
from dashboards.charts.sections import Card
from dashboards.pages.chart_area import chart_area, chart_content
from dashboards.pages.choice import choose, name_order, statuses
from dashboards.pages.compare_panels import by_size, differing_settings, lines_of, ranking
from dashboards.view import View
from dashboards.visit import Content, Offer, Visit
from dashboards.widgets import Node, card, notes, picker
from hub.analysis.compare import Comparison, compare, default_baseline
from hub.analysis.overview import Overview
from hub.analysis.sweep_keys import only_in_names
from hub.errors import HubError
from hub.store.file_names import natural
from hub.store.reader import Run
from hub.words import comparison as words
from hub.words import spell

_PANELS = ("sweep", "against", "differing", "charts", "more-charts")
_FEWEST_TO_PLOT = 3


def layout(visit: Visit) -> list[Node]:
    pickers = [
        picker("sort", "Speed", "Rank by"),
        picker("group", "None", "Group by", several=True),
        picker("base", "Automatic", "Baseline"),
    ]
    axes = [picker("figure", "", "Plot"), picker("against", "", "against")]
    scatter = [html.Div(axes, className="title"), html.Div(id="against", className="stack")]
    return [
        html.Div([html.H1("Compare"), picker("run", "Choose runs…", several=True)], className="title"),
        html.Div(pickers, className="title", id="ranking"),
        html.Div(id="sweep", className="stack"),
        chart_area(
            visit.view, html.Div(scatter, id="scatter", className="stack"), html.Div(id="differing", className="stack")
        ),
    ]


def news(visit: Visit) -> list[object]:
    """The runs on offer, and any change in the chosen ones."""
    hub = visit.hub
    known, stamps = statuses(hub), hub.catalogue.listed_stamps
    chosen = [member for brief in choose(hub, visit.view.runs).briefs for member in brief.run.members or [brief.run]]
    return [known, [(run.name, stamps.get(run.name)) for run in chosen]]


def content(visit: Visit) -> Content:
    hub, view = visit.hub, visit.view
    choice, listed = choose(hub, view.runs), hub.listings(shared=True, chains=True) + hub.listings(shared=True)
    offer = Content(dict.fromkeys(_PANELS), {"run": Offer(sorted({row.name for row in listed}, key=name_order))})
    if not choice.briefs:
        hint = f"Choose two or more of the {spell.plural(len(hub.listings(shared=True, chains=True)), 'run')} above"
        waiting = card("Nothing to compare yet", html.P(f"{hint}, or tick them on the Runs page."))
        return offer | Content({"sweep": [*notes(choice.notes), waiting]})
    try:
        return offer | _compared(visit, choice.briefs, choice.notes)
    except HubError as error:
        return offer | Content({"sweep": card("These runs cannot be compared", html.P(str(error)))})


def _compared(visit: Visit, briefs: list[Overview], said: list[str]) -> Content:
    hub, view, runs = visit.hub, visit.view, {brief.run.name: brief.run for brief in briefs}
    ranked = partial(compare, [*runs.values()], measurements=hub.measurements, sort_by_sweep=True)
    try:
        comparison = ranked(sort=view.sort, group_by=view.group_by)
    except HubError as error:  # the link ranks or groups by what these runs lack
        comparison, said = ranked(), [*said, str(error)]
    automatic = default_baseline([*runs.values()], hub.measurements)
    if view.baseline and view.baseline not in runs:
        said = [*said, f"The baseline {view.baseline} is not among these runs, so {automatic.name} stands in."]
    baseline = runs.get(view.baseline, automatic)
    charts = Charts(hub.curves, briefs, view, baseline=baseline, groups=_bands(comparison, runs))
    figures, settings = words.sort_keys(comparison), list(words.telling_settings(comparison))
    ranks = figures | {key: key for key in (*settings, *sorted(charts.owners, key=natural)) if key not in figures}
    if view.sort and view.sort not in ranks:  # as a click on a column's head sets it
        ranks[view.sort] = words.ranking_title(comparison) if view.sort == comparison.sort else view.sort
    pickers = {
        "sort": Offer(ranks, figures.get(comparison.sort, "Speed")),
        "group": Offer([*settings, *only_in_names(comparison.runs)]),
        "base": Offer([], "None, between groups") if charts.groups else Offer(list(runs), automatic.name),
    }
    panels = {
        "sweep": [*notes(said), *ranking(comparison, charts.pens, links=True)],
        "differing": differing_settings(comparison),
    }
    return Content(panels, pickers) | _scatter(view, comparison, charts) | chart_content(visit, charts)


def _bands(comparison: Comparison, runs: dict[str, Run]) -> dict[str, list[Run]]:
    """The runs that count in each group's means. The colours follow the order, so the ranking must not change it."""
    groups = sorted(comparison.groups or (), key=lambda group: list(map(by_size, group.config.values())))
    return {
        words.group_name(group): [runs[name] for name in group.runs if name not in group.left_out] for group in groups
    }


def _scatter(view: View, comparison: Comparison, charts: Charts) -> Content:
    """By default, the figure that ranks the runs against the setting that groups them, or was likeliest swept."""
    figures, settings = words.sort_keys(comparison), words.telling_settings(comparison)
    if not figures or not settings or len(comparison.runs) < _FEWEST_TO_PLOT:
        return Content()
    figure = next(
        key for key in (view.figure, comparison.sort.removeprefix("-"), "eval_loss", "loss", *figures) if key in figures
    )
    setting = view.against if view.against in settings else next(iter(settings))
    charts.others[AGAINST] = partial(against, comparison, figure, setting, lines_of(comparison, charts.pens))
    title = f"{figures[figure][0].upper()}{figures[figure][1:]} against {setting}"
    pickers = {"figure": Offer(figures, figures[figure]), "against": Offer(list(settings), setting)}
    return Content({"against": Card(AGAINST, title, is_wide=True).markup()}, pickers)
