"""The formats that a command reads with, in a form that can be sent to another process."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

from hub.errors import HubError, reason
from parsers.engine.rulebook import Rulebook
from parsers.registry import Registry, load_registry


@dataclass(frozen=True)
class FormatChoice:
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
        choice = cls(only, tuple(documents.items()))
        try:
            rulebook(choice)
        except ValueError as error:
            raise HubError(" ".join([*registry(choice).broken, str(error)])) from None
        return choice


@cache
def registry(choice: FormatChoice) -> Registry:
    return load_registry(dict(choice.documents))


@cache
def rulebook(choice: FormatChoice) -> Rulebook:
    return registry(choice).rulebook(choice.only)
