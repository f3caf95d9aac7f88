"""A format as data: patterns that compile to declared rules, and samples that prove them."""

import math
import re
from typing import Any

from parsers.engine.declared import KINDS, Declared
from parsers.engine.dispatch import Dispatcher
from parsers.engine.format import Format
from parsers.engine.ledger import Ledger
from parsers.engine.rulebook import Rulebook
from parsers.engine.traits import Level
from parsers.model.schema import COLUMNS, METRICS
from parsers.text.cells import Table
from parsers.text.lines import Line, clean

# The key of each kind of rule.
_RULE_KEYS = {"pattern" if kind == "step" else kind: kind for kind in KINDS}
_KEYS = {"name", "about", "keys", "scale", "missing", "every_rank", "advice", "samples", *_RULE_KEYS}


def compile_format(table: dict[str, Any], level: Level = Level.PLUGIN) -> type[Format]:
    """Raises ValueError, saying what is wrong."""
    if unknown := table.keys() - _KEYS:
        raise ValueError(f"it has the unknown key `{min(unknown)}`; the keys are {', '.join(sorted(_KEYS))}")
    for key, kind in (("name", str), ("samples", list)):
        if not table.get(key) or not isinstance(table[key], kind):
            raise ValueError(f"it needs `{key}`")
    traits = {
        "name": table["name"],
        "about": str(table.get("about", "A format from a TOML file")),
        "level": level,
        "every_rank": table.get("every_rank") is True,
        "standing_advice": _table_of(table, "advice", str),
        "declared_rules": _declared_rules(table),
    }
    return type("Described", (Format,), traits)


def _table_of(table: dict[str, Any], key: str, kind: Any) -> dict[str, Any]:
    found = table.get(key, {})
    if not isinstance(found, dict) or not all(isinstance(value, kind) for value in found.values()):
        raise ValueError(f"`{key}` must be a table of {'numbers' if isinstance(1.0, kind) else 'texts'}")
    return found


def _declared_rules(table: dict[str, Any]) -> list[Declared]:
    names = {
        key.lower(): name or None for key, name in _table_of(table, "keys", str | bool).items() if name is not True
    }
    cells = Table({"step": "step"} | names)
    scale, missing = (
        {name: float(value) for name, value in _table_of(table, key, int | float | str).items()}
        for key in ("scale", "missing")
    )
    rules = []
    for key, kind in _RULE_KEYS.items():
        # A format with no step line never owns an attempt, so all that it has is heard in every log.
        secondary = kind not in ("step", "launch") and "pattern" in table
        for pattern in given if isinstance(given := table.get(key, []), list) else [given]:
            rules.append(Declared(kind, pattern, cells, scale, missing, secondary))
            try:
                groups = re.compile(pattern).groupindex
            except (re.error, TypeError) as error:
                raise ValueError(f"`{key}` is not valid: {error}") from None
            if kind != "settings" and (reserved := groups.keys() & COLUMNS - {"step", *METRICS}):
                raise ValueError(f"a group cannot be called `{min(reserved)}`")
    if not rules:
        raise ValueError("it needs `pattern`")
    return rules


def check_samples(format: type[Format], samples: list[Any]) -> None:
    """Raises ValueError, naming the sample and field that does not come out as stated, or a pattern with no sample."""
    rulebook, lines = Rulebook([format]), list[Line]()
    for number, sample in enumerate(samples, 1):
        text, expected = (sample.get("line"), sample.get("expect")) if isinstance(sample, dict) else (None, None)
        if not isinstance(text, str) or not isinstance(expected, dict):
            raise ValueError(f"sample {number} needs `line` and `expect`")
        pieces = [line for raw in text.encode().splitlines() for line in clean(raw)]
        if not (found := _reading(rulebook, pieces)):
            raise ValueError(f"sample {number} gives no values: no pattern matches it, or a group is not a number")
        for name, value in expected.items():
            if not _agrees(found.get(name), value):
                raise ValueError(f"sample {number} gives {name} = {found.get(name)}, not {value}")
        lines += pieces
    for rule in format.rules():
        if not any(rule.pattern.search(line.text) for line in lines):
            raise ValueError(f"no sample matches '{rule.source}'")


def _reading(rulebook: Rulebook, lines: list[Line]) -> dict[str, Any]:
    """The settings, values and checkpoint that the lines give, in an attempt that the format owns."""
    ledger = Ledger()
    attempt, dispatcher = ledger.attempt, Dispatcher(rulebook, ledger)
    attempt.owner.inherited = rulebook.formats[0].name
    attempt.rows.open = {"step": -1, "flags": 0}  # lets a sample with no step of its own show what it adds
    for line in lines:
        dispatcher.dispatch(line)
    if not dispatcher.claimed or ledger.problems:
        return {}
    found = attempt.config | (attempt.rows.open or {})
    if save := dispatcher.log.unfinished_save:
        dispatcher.log.saved(*save)
    for event in ledger.batch.events:
        folder = attempt.checkpoints.saved_to or attempt.checkpoints.loaded_from
        found |= {"event": event.kind, "step": event.step, "folder": folder}
    return found


def _agrees(got: object, wanted: object) -> bool:
    if isinstance(got, int | float) and isinstance(wanted, int | float):
        return math.isclose(got, wanted) or (math.isnan(got) and math.isnan(wanted))
    return got == wanted
