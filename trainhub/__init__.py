"""Training logs as tables.

    import trainhub
    steps = trainhub.read("train.log")             # one log, with no store
    steps = trainhub.open().steps("my-run")        # a run in the store

Plug-in formats are written with `Format`, `rule`, `Table`, `Field`, `Role`, `Line` and `Recorder`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hub.errors import HubError
    from parsers.engine.recorder import Recorder
    from parsers.engine.rules import Format, Role, rule
    from parsers.text.cells import Field, Table
    from parsers.text.lines import Line
    from trainhub.api import Hub, open, read

__version__ = "0.1.0"
__all__ = ["Field", "Format", "Hub", "HubError", "Line", "Recorder", "Role", "Table", "open", "read", "rule"]

# Loaded on first use, so that the command line starts without Arrow and pandas.
_HOMES = {
    "hub.errors": ("HubError",),
    "parsers.engine.rules": ("Format", "Role", "rule"),
    "parsers.text.cells": ("Field", "Table"),
    "parsers.text.lines": ("Line",),
    "parsers.engine.recorder": ("Recorder",),
    "trainhub.api": ("Hub", "open", "read"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'trainhub' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
