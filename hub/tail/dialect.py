"""The formats that a command reads with, in a form that can be sent to another process."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

from hub.errors import HubError, reason
from parsers.registry import Registry, load_registry
from parsers.rulebook import Rulebook


@dataclass(frozen=True)
class Dialect:
    only: str | None = None
    documents: tuple[tuple[str, str], ...] = ()  # name and text of each TOML file

    @classmethod
    def load(cls, only: str | None = None, files: Iterable[str | os.PathLike[str]] = ()) -> Self:
        """`$TRAINHUB_FORMATS` adds files, separated as in `$PATH`."""
        documents = {}
        for file in [*filter(None, os.environ.get("TRAINHUB_FORMATS", "").split(os.pathsep)), *files]:
            try:
                documents[str(file)] = Path(file).read_bytes().decode("utf-8-sig", errors="replace")
            except OSError as error:
                raise HubError(f"The formats file {file} cannot be read ({reason(error)}); check the path.") from None
        dialect = cls(only, tuple(documents.items()))
        try:
            rulebook(dialect)
        except ValueError as error:
            raise HubError(" ".join([*registry(dialect).broken, str(error)])) from None
        return dialect


@cache
def registry(dialect: Dialect) -> Registry:
    return load_registry(dict(dialect.documents))


@cache
def rulebook(dialect: Dialect) -> Rulebook:
    return registry(dialect).rulebook(dialect.only)
