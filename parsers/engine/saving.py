"""A reader's state as JSON, and back."""

import json
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import cache
from typing import Any, NoReturn, TypeVar, get_type_hints

import msgspec
import numpy as np

from parsers.engine.format import Format

T = TypeVar("T")


def to_json_values(value: Any, otherwise: Callable[[Any], Any] = str) -> Any:
    """A copy in JSON's types. `otherwise` is given what has no such form, such as an object in a plug-in's config."""

    def convert(item: Any) -> Any:
        return item.item() if isinstance(item, np.generic) else otherwise(item)

    return json.loads(json.dumps(msgspec.to_builtins(value, str_keys=True, enc_hook=convert)))


def _refuse(item: Any) -> NoReturn:
    raise TypeError(type(item).__name__)


def from_json_values(saved: Any, kind: type[T]) -> T:
    """It shares nothing with `saved`. Keys that `kind` lacks are ignored."""
    return msgspec.convert(json.loads(json.dumps(saved)), kind, strict=False, str_keys=True)


def save_format(format: Format) -> tuple[dict[str, Any], list[str]]:
    """The attributes that differ from a new instance's, and the names of those that cannot be saved."""
    kind: type = type(format)
    saved, unsaved, fresh = {}, [], _defaults(kind)
    for name, value in vars(format).items():
        try:
            if name not in fresh or not (type(value) is type(fresh[name]) and value == fresh[name]):
                saved[name] = to_json_values(value, _refuse)
        except (TypeError, ValueError, RecursionError):
            unsaved.append(name)
    return saved, unsaved


def restore_format(format: Format, saved: dict[str, Any]) -> None:
    """Each container gets back the type of its annotation, or else of its default."""
    owner: type = type(format)
    for name, value in saved.items():
        if isinstance(value, list | dict):
            kind = _annotations(owner).get(name, type(getattr(format, name, value)))
            try:
                value = msgspec.convert(to_json_values(value), kind, str_keys=True)
            except (msgspec.ValidationError, TypeError):  # the annotation is loose, so JSON's own types stand
                value = to_json_values(value)
        vars(format)[name] = value


def upgrade_format(format: Format, flat: dict[str, Any]) -> dict[str, Any]:
    """Version 1 saved all of a format's fields flat; this moves them into its nested parts."""
    flat = {name: value for name, value in flat.items() if value != []}
    parts = {name: flat for name, value in vars(format).items() if is_dataclass(value)}
    return flat if not parts else {name: flat[name] for name in flat.keys() & vars(format).keys()} | parts


@cache
def _defaults(kind: type) -> dict[str, Any]:
    return dict(vars(kind()))


@cache
def _annotations(kind: type) -> dict[str, Any]:
    try:
        return get_type_hints(kind)
    except (NameError, TypeError):  # of names that a plug-in imports only for its type checker
        return {}
