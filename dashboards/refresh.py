"""The one request that keeps a page up to date.

A page says what it shows and which charts are in sight, and gets the parts that differ from those that it has. It asks
again only once it has the answer, so a slow line delays it and never starves it.
"""

import json
import threading
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, Generic, NamedTuple, TypeVar

import flask
import msgspec

from dashboards.charts.figures import Charts
from dashboards.guard import access
from dashboards.markup import to_html
from dashboards.state import State
from dashboards.view import View
from dashboards.visit import Page, Visit

T = TypeVar("T")
_KEPT_PAGES = 24
_MOST_CHARTS = 64  # in one answer; a page asks for those in sight, and then for any that it still lacks


class _Question(msgspec.Struct):
    query: str = ""
    version: int | None = None  # of the last answer
    known: dict[str, int] = {}  # the digest of each part that the page has
    charts: list[str] | None = None  # in sight; None until there are any, which stands for the first ones
    listed: list[str] = []
    remembered: list[str] = []


class _Part(NamedTuple):
    digest: int
    json: str

    @classmethod
    def of(cls, value: object) -> "_Part":
        text = json.dumps(value, separators=(",", ":"), default=lambda component: component.to_plotly_json())
        return cls(zlib.crc32(text.encode()), text)


@dataclass
class _Rendered:
    parts: dict[str, _Part]
    charts: Charts | None
    figures: dict[str, _Part] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def drawn(self, wanted: list[str] | None) -> dict[str, _Part]:
        if self.charts is None:
            return {}
        wanted = self.charts.first if wanted is None else wanted[:_MOST_CHARTS]
        with self.lock:
            lacking = [chart for chart in wanted if chart not in self.figures]
            self.figures |= {chart: _Part.of(figure) for chart, figure in self.charts.figures(lacking).items()}
            return {f"figure:{chart}": self.figures[chart] for chart in wanted if chart in self.figures}


@dataclass
class _Latest(Generic[T]):
    """Many open copies of a page cost as much as one."""

    version: int | None = None
    value: T | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    def at(self, version: int, make: Callable[[], T]) -> T:
        with self.lock:
            if self.value is None or self.version != version:
                self.value = None  # a long run's last version need not be held beside the next
                self.version, self.value = version, make()
            return self.value


def _digest(*values: object) -> int:
    return zlib.crc32(repr(values).encode(errors="replace"))


def _render(page: Page, visit: Visit) -> _Rendered:
    content = page.content(visit)
    parts: dict[str, Any] = {f"panel:{id}": to_html(panel) for id, panel in content.panels.items()}
    parts |= {f"picker:{key}": offer.as_json() for key, offer in content.pickers.items()}
    parts |= {f"control:{key}": properties for key, properties in content.controls.items()}
    parts |= {f"data:{name}": value for name, value in content.data.items()}
    return _Rendered({key: _Part.of(value) for key, value in parts.items()}, content.charts)


def add_refresh(server: flask.Flask, hub: State, prefix: str, pages: Mapping[str, Page]) -> None:
    @lru_cache(_KEPT_PAGES)
    def latest(kind: str, visit: Visit) -> _Latest[_Rendered]:
        return _Latest()

    @server.post(f"/_page/<any({', '.join(pages)}):kind>")
    def refresh(kind: str) -> flask.Response:
        try:
            asked = msgspec.convert(json.loads(flask.request.get_data()), _Question)
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            return flask.make_response({"error": f"The request is not understood ({error}); reload the page."}, 400)
        page = pages[kind]
        visit = Visit(hub, View.parse(asked.query), prefix, access(), tuple(asked.listed), tuple(asked.remembered))
        news = _digest(page.news(visit))
        version = _digest(news, visit, asked.charts)
        if version == asked.version:
            return flask.Response(status=204)
        rendered = latest(kind, visit).at(news, partial(_render, page, visit))
        parts = {} if "layout" in asked.known else {"layout": _Part.of(page.layout(visit))}
        parts |= rendered.parts | rendered.drawn(asked.charts)
        changed = (
            f"[{json.dumps(key)},{part.digest},{part.json}]"
            for key, part in parts.items()
            if asked.known.get(key) != part.digest
        )
        return flask.Response(f'{{"version":{version},"parts":[{",".join(changed)}]}}', mimetype="application/json")
