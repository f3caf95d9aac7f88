"""What a page shows. The URL's query holds all of it, so a pasted link shows a teammate the same."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self
from urllib.parse import parse_qs, urlencode

from hub.analysis.series import AXES


def _number(text: str) -> float | None:
    try:
        return number if math.isfinite(number := float(text)) else None
    except ValueError:
        return None


def query_of(**keys: str | Sequence[str]) -> str:
    """A run's name may hold bytes that are not UTF-8."""
    return "?" + urlencode(keys, doseq=True, errors="surrogateescape")


@dataclass(frozen=True)
class View:
    """The keys that only the browser reads, such as the list's sort and the log's line, are not here."""

    runs: tuple[str, ...] = ()
    axis: str = "step"
    log: bool = False
    smoothing: float = 0
    zoom: tuple[float, float] | None = None
    pinned: tuple[str, ...] = ()  # metrics
    find: str = ""  # words in a metric's name
    search: str = ""  # the list's filter
    columns: tuple[str, ...] = ()  # added to the list
    baseline: str = ""
    sort: str = ""
    group_by: tuple[str, ...] = ()
    figure: str = ""  # the one that is plotted against a setting
    against: str = ""
    since: str = ""  # as typed
    until: str = ""

    @classmethod
    def parse(cls, query: str | None) -> Self:
        """Whatever makes no sense falls back on its default."""
        lists = parse_qs((query or "").removeprefix("?"), errors="surrogateescape")

        def one(key: str) -> str:
            return lists.get(key, [""])[-1]

        def each(key: str) -> tuple[str, ...]:
            return tuple(dict.fromkeys(lists.get(key, ())))

        low, high = _number(one("from")), _number(one("to"))
        return cls(
            runs=each("run"),
            axis=one("x") if one("x") in AXES else "step",
            log=one("log") == "1",
            smoothing=min(max(_number(one("smooth")) or 0, 0), 0.999),
            zoom=(low, high) if low is not None and high is not None and low < high else None,
            pinned=each("metric"),
            find=one("find"),
            search=one("q"),
            columns=each("column"),
            baseline=one("base"),
            sort=one("sort"),
            group_by=each("group"),
            figure=one("figure"),
            against=one("against"),
            since=one("since"),
            until=one("until"),
        )
