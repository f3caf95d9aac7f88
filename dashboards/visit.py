"""What a page is built from, and what it answers with."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from dashboards.charts.figures import Charts
from dashboards.markup import Node
from dashboards.state import State
from dashboards.view import View


@dataclass(frozen=True)
class Visit:
    hub: State = field(repr=False)
    view: View
    prefix: str = ""
    access: str = "read"  # as the guard tells it
    listed: tuple[str, ...] = ()  # the runs that the list's filters let through, in its order
    remembered: tuple[str, ...] = ()  # the metrics that this browser has pinned on other pages


@dataclass
class Offer:
    """What a picker lists."""

    options: Mapping[str, str] | Iterable[str]  # values, with their titles where those differ
    unchosen: str = ""  # what stands in while nothing is chosen

    def as_json(self) -> dict[str, object]:
        titles = self.options if isinstance(self.options, Mapping) else {value: value for value in self.options}
        return {"options": list(titles.items()), "unchosen": self.unchosen}


@dataclass
class Content:
    panels: dict[str, Node] = field(default_factory=dict)  # by the id of the element that holds each
    pickers: dict[str, Offer] = field(default_factory=dict)
    controls: dict[str, dict[str, Any]] = field(default_factory=dict)  # properties, by the control's key in the URL
    data: dict[str, object] = field(default_factory=dict)  # for the page's scripts
    charts: Charts | None = None

    def __or__(self, other: "Content") -> "Content":
        return Content(
            self.panels | other.panels,
            self.pickers | other.pickers,
            self.controls | other.controls,
            self.data | other.data,
            other.charts or self.charts,
        )


class Page(Protocol):
    def layout(self, visit: Visit) -> list[Node]:
        """The controls, and an empty element for each panel. It is sent once."""

    def news(self, visit: Visit) -> list[object]:
        """Cheap to work out, and different whenever the content would be."""

    def content(self, visit: Visit) -> Content: ...
