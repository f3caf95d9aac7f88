"""Panels as HTML, for the pages and the report alike. Text and attributes are always escaped."""

from html import escape
from typing import Any

Node = Any  # text, a number, Markup, one of Dash's html components, or a list of them


class Markup(str):
    """HTML that is ready, for what has too many elements to build as components."""

    __slots__ = ()


def to_html(node: Node) -> Markup:
    if isinstance(node, Markup):
        return node
    if isinstance(node, list | tuple):
        return Markup("".join(map(to_html, node)))
    if node is None or isinstance(node, str | int | float):
        return Markup("" if node is None else escape(str(node)))
    described = node.to_plotly_json()
    tag, properties = described["type"].lower(), described["props"]
    children = properties.pop("children", None)
    if "style" in properties:
        properties["style"] = ";".join(f"{key}:{value}" for key, value in properties["style"].items())
    attributes = "".join(
        f' {key.removesuffix("Name")}="{"" if value is True else escape(value)}"'
        for key, value in properties.items()
        if value is not None and value is not False
    )
    return Markup(f"<{tag}{attributes}>{to_html(children)}</{tag}>")
