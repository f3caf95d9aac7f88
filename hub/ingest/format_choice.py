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
from parsers.text.decoding import to_text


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
                documents[str(file)] = to_text(Path(file).read_bytes())
            except OSError as error:
                raise HubError(f"The formats file {file} cannot be read ({reason(error)}); check the path.") from None
        choice = cls(only, tuple(documents.items()))
        try:
            if only is not None:
                registry(choice).all_but(only)
        except ValueError as error:
            raise HubError(" ".join([*registry(choice).broken, str(error)])) from None
        return choice


@cache
def registry(choice: FormatChoice) -> Registry:
    return load_registry(dict(choice.documents))


@cache
def rulebook(choice: FormatChoice, declined: frozenset[str] = frozenset()) -> Rulebook:
    """`declined` is what an earlier `--format` ruled out for a source. That stands until another is given."""
    known = registry(choice)
    return known.rulebook(declined if choice.only is None else known.all_but(choice.only))
