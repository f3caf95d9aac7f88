"""The parts of a page, as Dash components. The static report renders the same ones."""

from collections.abc import Iterable, Sequence
from typing import Any

from dash import html

from dashboards.figures import colours
from hub.analysis.attempts import since_fresh_start
from hub.analysis.compare import Comparison
from hub.analysis.summary import Summary
from hub.sources.excerpts import log_around
from hub.store.reader import Run
from hub.words import phrases, spell

Node = Any
_MOST_EVENTS, _MOST_ROWS = 40, 64


def card(title: str, *children: Node, kind: str = "") -> Node:
    return html.Section([html.H2(title), *children], className=f"card {kind}")


def table(heads: Sequence[str], rows: Iterable[Sequence[Node]], kind: str = "") -> Node:
    """Columns that hold nothing are left out."""
    body = list(rows)
    kept = [
        i
        for i in range(len(heads))
        if any(not isinstance(row[i], str) or row[i] not in ("", spell.MISSING) for row in body)
    ]
    head = html.Thead(html.Tr([html.Th(heads[i]) for i in kept]))
    return html.Div(
        html.Table([head, html.Tbody([html.Tr([html.Td(row[i]) for i in kept]) for row in body])]),
        className=f"scrolls {kind}",
    )


def pill(status: str) -> Node:
    return html.Span(status, className=f"pill {status}")


def legend(names: Sequence[str]) -> list[Node]:
    return [
        html.Span([html.I(style={"background": colour}), name], className="key")
        for name, colour in colours(names).items()
    ]


def _log_link(run: Run, source: int | None, line: int | None, offset: int | None) -> Node:
    if source is None:
        return ""
    place: dict[str, Any] = {"data-run": run.name, "data-place": f"{source},{line},{offset}"}
    return html.Button(f"line {line}", className="log-link", **place)


def log_lines(run: Run, source: int, line: int, offset: int, reach: int = 12) -> Node:
    lines = log_around(run, source, offset, line, reach, reach)
    if lines is None:
        return html.P("The log is gone or has been overwritten; the stored rows remain.", className="muted")
    rows = [
        html.Div([html.Span(str(number)), html.Code(text)], className="cited" if cited else "")
        for number, text, cited in lines
    ]
    return html.Div(rows, className="log")


def heading(summary: Summary) -> Node:
    listing, speed, run = summary.listing, summary.speed, summary.run
    throughput = "tokens_per_s" if speed.tokens_per_s or not speed.samples_per_s else "samples_per_s"
    total, missing = listing["total_steps"], speed.utilisation.missing
    figures = [
        (
            "Step",
            spell.whole(listing["last_step"]),
            (f"of {total:,}" if total else "")
            + (f" · ETA {spell.duration(listing['eta_s'])}" if listing["eta_s"] else ""),
        ),
        (
            "Loss",
            spell.number(listing["loss"]),
            "" if listing["lr"] is None else f"lr {spell.number(listing['lr'], 3)}",
        ),
        (
            throughput.replace("_per_", "/").capitalize(),
            spell.count(getattr(speed, throughput)),
            phrases.mark(summary, throughput),
        ),
        ("Step time", spell.duration(speed.step_time_s), phrases.mark(summary, "step_time_s")),
        (
            "MFU",
            spell.percent(speed.utilisation.mfu),
            speed.utilisation.note + " (trainhub set)" * bool(missing),
        ),
        (
            "Goodput",
            spell.percent(summary.goodput),
            f"of {spell.duration(sum(summary.time.values()))}" + ", estimated" * ("step_time_s" in summary.estimated)
            if summary.time
            else "the log has no clock for it",
        ),
    ]
    tiles = [
        html.Div([html.Span(name), html.Strong(value), html.Small(note)], className="tile")
        for name, value, note in figures
    ]
    title = html.Div(
        [html.H1(run.name), pill(listing["status"]), html.Span(listing["format"] or "", className="muted")],
        className="title",
    )
    return html.Div(
        [title, html.Div(tiles, className="tiles") if listing["last_step"] is not None else None], className="stack"
    )


def verdict(summary: Summary) -> list[Node]:
    """The cause with its lines and remedy, and whatever else must be known before the charts are trusted."""
    nodes = []
    if cause := summary.cause:
        cited = cause.source is not None and cause.line is not None and cause.offset is not None
        lines = log_lines(summary.run, cause.source or 0, cause.line or 0, cause.offset or 0, 3) if cited else None
        where = (
            html.P(
                [
                    spell.short_path(cause.path or ""),
                    " ",
                    _log_link(summary.run, cause.source, cause.line, cause.offset),
                ],
                className="muted",
            )
            if cited
            else None
        )
        said = html.P(cause.message, className="message")
        nodes.append(
            card(phrases.cause_title(cause), said, html.P(cause.remedy, className="remedy"), lines, where, kind="cause")
        )
    return nodes + [html.P(note, className="note") for note in phrases.notes(summary)]


def timeline(summary: Summary) -> Node:
    if not summary.time and len(summary.attempts) < 2:
        return None
    nodes: list[Node] = []
    if summary.time:
        spans = [
            (kind, story.attempt, story.time[kind])
            for index, story in enumerate(since_fresh_start(summary.attempts))
            for kind in ("down", "startup", "useful", "redone", "other")[not index :]
            if story.time and story.time[kind] > 0
        ]
        total = sum(seconds for *_, seconds in spans)
        bars = [
            html.Div(
                className=kind,
                style={"width": f"{seconds / total:.3%}"},
                title=f"Attempt {attempt}: {phrases.TIME_NAMES[kind]}, {spell.duration(seconds)}",
            )
            for kind, attempt, seconds in spans
        ]
        keys = [
            html.Span(
                [html.I(className=kind), f"{phrases.TIME_NAMES[kind]} {spell.duration(seconds)}"], className="key"
            )
            for kind, seconds in summary.time.items()
            if seconds >= 1
        ]
        nodes += [html.Div(bars, className="timeline"), html.Div(keys, className="keys")]
    if len(summary.attempts) > 1:
        rows = (
            [
                str(story.attempt),
                spell.moment(story.start),
                spell.moment(story.end),
                phrases.attempt_steps(story),
                spell.whole(story.last_checkpoint),
                spell.whole(story.redone_steps or None),
                phrases.attempt_ending(story),
                phrases.attempt_changes(story),
            ]
            for story in summary.attempts[-_MOST_ROWS:]
        )
        nodes.append(table(["Attempt", "Start", "End", "Steps", "Checkpoint", "Redone", "Ended by", "Changes"], rows))
    return card("Where the time went", *nodes)


def happenings(summary: Summary) -> Node:
    """Incidents first, then the latest events. Overflows and NaN steps are summed up by their incidents."""
    items = [vars(incident) for incident in summary.incidents[-_MOST_EVENTS:]]
    items += [event for event in summary.events if event["kind"] not in ("overflow", "nan")][::-1][: _MOST_EVENTS // 2]
    rows = [
        [
            spell.whole(item["step"]),
            html.Span(item["kind"].replace("_", " "), className=f"kind {item['kind']}"),
            item["text"][:200],
            _log_link(summary.run, item["source"], item["line"], item["offset"]),
        ]
        for item in items
    ]
    return card("Incidents and events", table(["Step", "Kind", "What", "Log"], rows, "events")) if rows else None


def gpus(summary: Summary) -> Node:
    notes = summary.load.notes + phrases.speed_lines(summary)[-1:] * bool(summary.time_shares)
    heads = [title[0].upper() + title[1:] for title in phrases.RANK_COLUMNS.values()]
    # Megatron gives memory by rank, but parameters by place in the model, such as `tp0 pp1`.
    kinds: dict[str, list[list[str]]] = {}
    for rank in summary.load.ranks:
        row = [rank["rank"], *(phrases.rank_value(key, rank.get(key)) for key in phrases.RANK_COLUMNS)]
        kinds.setdefault("Rank" if rank["rank"].isdecimal() else "Shard", []).append(row)
    tables = [table([kind, *heads], rows[:_MOST_ROWS]) for kind, rows in kinds.items()]
    return card("Each GPU", *map(html.P, notes), html.Div(tables, className="beside")) if tables or notes else None


def inspection(summary: Summary) -> Node:
    found = summary.run.attempts[-1].told.inspection if summary.run.attempts else {}
    heads = ["max", "min", "std", "mean", "grad_std", "grad_mean"]
    rows = [
        [name, row["shape"], *(spell.number(row.get(key)) for key in heads)]
        for name, row in list(found.items())[:_MOST_ROWS]
    ]
    return card("Latest parameter inspection", table(["Name", "Shape", *heads], rows)) if rows else None


def details(summary: Summary) -> list[Node]:
    return [timeline(summary), happenings(summary), gpus(summary), inspection(summary)]


def settings(summary: Summary) -> list[dict[str, str]]:
    """The config, with what changed between attempts first."""
    changed: dict[str, list[str]] = {}
    for story in summary.attempts:
        for key, (before, now) in story.changes.items():
            changed.setdefault(key, []).append(f"{before} → {now} in attempt {story.attempt}")
    config = summary.run.config
    return [
        {"key": key, "value": str(config[key]), "changes": "; ".join(changed.get(key, ()))}
        for key in sorted(config, key=lambda key: (key not in changed, key))
    ]


def sweep(comparison: Comparison) -> list[Node]:
    heads, rows = comparison.worded()
    keys, status = {key.children[1]: key for key in legend(comparison.order)}, heads.index("status")
    drawn = [[keys[row[0]], *row[1:status], pill(row[status]), *row[status + 1 :]] for row in rows]
    notes = (html.P(note, className="muted") for note in comparison.notes())
    return [card("Fastest first", table(heads, drawn, "numbers"), *notes)]


def config_difference(comparison: Comparison) -> Node:
    runs = comparison.runs
    rows = [
        [key, *(spell.MISSING if run["config"][key] is None else str(run["config"][key])[:120] for run in runs)]
        for key in list(runs[0]["config"])[:200]
    ]
    return card("Settings that differ", table(["Setting", *(run["name"] for run in runs)], rows)) if rows else None
