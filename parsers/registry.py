"""Gathers the formats to read with: the built-in ones, installed plug-ins, and users' TOML text."""

import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import Any, TypeVar

from parsers.engine.rulebook import Rulebook
from parsers.engine.rules import Format
from parsers.engine.toml_format import read_format
from parsers.failures.signatures import Signature, built_in_signatures, read_signature
from parsers.failures.tracebacks import failures_format
from parsers.formats import BUILT_IN
from parsers.formats.deepspeed import DeepSpeed
from parsers.formats.launchers import Launch

ENTRY_POINTS = "trainhub.parsers"
T = TypeVar("T")


@dataclass
class Registry:
    formats: dict[type[Format], str]  # each with where it came from
    signatures: list[Signature]
    broken: list[str] = field(default_factory=list)

    def describe(self) -> list[dict[str, str]]:
        described: dict[str, dict[str, str]] = {}
        for format, origin in self.formats.items():
            described.setdefault(format.name, {"name": format.name, "origin": origin, "about": format.about})
        return list(described.values())

    def rulebook(self, only: str | None = None) -> Rulebook:
        """Raises ValueError for a name that no format has."""
        names = [entry["name"] for entry in self.describe()]
        if only is not None and only not in names:
            raise ValueError(f"There is no format called {only!r}; choose from {', '.join(names)}.")
        # Any trainer may run on the DeepSpeed engine.
        chosen = [format for format in self.formats if only in (None, format.name) or format is DeepSpeed]
        return Rulebook([Launch, failures_format(self.signatures), *chosen])


def load_registry(documents: Mapping[str, str]) -> Registry:
    """`documents` maps a file's name to its TOML. Whatever is broken is named in `broken` and left out."""
    registry = Registry(dict.fromkeys(BUILT_IN, "built in"), [])
    for origin, text in documents.items():
        try:
            document = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            registry.broken.append(f"{origin} was skipped, since it is not valid TOML: {error}.")
            continue
        tables = {"format": document} if "pattern" in document else document
        if not tables.keys() & {"format", "signature"}:
            registry.broken.append(f"{origin} was skipped, since it has no [[format]] or [[signature]] table.")
        registry.formats |= dict.fromkeys(_read_tables(registry, origin, tables, "format", read_format), origin)
        registry.signatures += _read_tables(registry, origin, tables, "signature", read_signature)
    registry.signatures += built_in_signatures()
    for point in entry_points(group=ENTRY_POINTS):
        try:
            format = point.load()
            if not (isinstance(format, type) and issubclass(format, Format) and format.name and format.rules()):
                raise TypeError("it must be a subclass of trainhub.Format, with a name and a rule")
            format()
        except (Exception, SystemExit) as error:
            registry.broken.append(f"The plug-in {point.name} ({point.value}) was skipped: {error!r}.")
        else:
            registry.formats[format] = point.dist.name if point.dist else point.value
    return registry


def _read_tables(
    registry: Registry, origin: str, document: dict[str, Any], kind: str, read: Callable[[dict[str, Any]], T]
) -> list[T]:
    tables, found = document.get(kind, []), []
    for number, table in enumerate(tables if isinstance(tables, list) else [tables], 1):
        try:
            if not isinstance(table, dict):
                raise ValueError(f"it must be a [[{kind}]] table")
            found.append(read(table))
        except ValueError as error:
            name = table.get("name", table.get("kind", number)) if isinstance(table, dict) else number
            registry.broken.append(f"The {kind} {name} in {origin} was skipped: {error}.")
    return found
