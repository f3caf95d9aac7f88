"""Checks the facts that users set, and brings the published rows in line with them."""

import contextlib
import re

from hub.errors import HubError, RunBusy
from hub.store.folder import Store
from hub.store.writer import Writer
from parsers.model.config import CANONICAL, literal, storable
from parsers.model.records import Config

_NUMERIC = (*CANONICAL, "parameters", "peak_tflops", "flops_per_token", "gradient_accumulation_steps")
_SIZES = {"k": 1e3, "m": 1e6, "b": 1e9, "t": 1e12}


def read_fact(assignment: str) -> Config:
    """`KEY=VALUE`; with no value, the fact is removed."""
    key, equals, text = (part.strip() for part in assignment.partition("="))
    if not key or not equals:
        raise HubError(f"{assignment!r} is not KEY=VALUE; write, for example, gpu=H100 or seq_length=4096.")
    if key not in _NUMERIC or not text:
        return storable({key: literal(text)}) if text else {key: None}
    sized = re.fullmatch(r"(\d+(?:\.\d+)?)([kmbt])", text.lower()) if key not in CANONICAL else None
    value = round(float(sized[1]) * _SIZES[sized[2]]) if sized else literal(text)
    if type(value) not in (int, float) or value <= 0 or not (fact := storable({key: value})):
        raise HubError(f"{key} must be a positive {'whole ' * (key in CANONICAL)}number, not {text!r}.")
    return fact


def set_facts(store: Store, name: str, facts: Config) -> None:
    store.set_facts(name, facts)
    # A sidecar that holds the run will do this when it next publishes.
    with contextlib.suppress(RunBusy), contextlib.closing(Writer(store, name)) as writer:
        writer.publish()
