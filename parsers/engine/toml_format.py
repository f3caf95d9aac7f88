"""A user's format as data: a pattern, and samples that prove it."""

import math
import re
from typing import Any

from parsers.console import Parser
from parsers.engine.recorder import UNREADABLE, Recorder
from parsers.engine.rulebook import Rulebook
from parsers.engine.rules import Format, Level, rule
from parsers.model.schema import COLUMNS, METRICS, Values
from parsers.text.cells import Field, Table
from parsers.text.lines import Line

_KEYS = {"name", "about", "pattern", "keys", "scale", "samples"}


def read_format(table: dict[str, Any]) -> type[Format]:
    """Raises ValueError, naming the sample and field where one does not come out as stated."""
    if unknown := table.keys() - _KEYS:
        raise ValueError(f"it has the unknown key `{min(unknown)}`; the keys are {', '.join(sorted(_KEYS))}")
    for key, kind in (("name", str), ("pattern", str), ("samples", list)):
        if not table.get(key) or not isinstance(table[key], kind):
            raise ValueError(f"it needs `{key}`")
    try:
        format = _build(table)
    except (re.error, TypeError, AttributeError) as error:
        raise ValueError(f"`pattern`, `keys` or `scale` is not valid: {error}") from None
    for number, sample in enumerate(table["samples"], 1):
        if (
            not isinstance(sample, dict)
            or not isinstance(sample.get("line"), str)
            or not isinstance(sample.get("expect"), dict)
        ):
            raise ValueError(f"sample {number} needs `line` and `expect`")
        _check(format, number, sample["line"], sample["expect"])
    return format


def _build(table: dict[str, Any]) -> type[Format]:
    groups = re.compile(table["pattern"]).groupindex
    if reserved := groups.keys() & COLUMNS - {"step", *METRICS}:
        raise ValueError(f"a group cannot be called `{min(reserved)}`")
    cells = Table({"step": "step"} | {key.lower(): name for key, name in table.get("keys", {}).items()})
    scales = {name: Field(name, float(factor)) for name, factor in table.get("scale", {}).items()}

    class Described(Format):
        name = table["name"]
        about = str(table.get("about", "A format from a TOML file"))
        level = Level.PLUGIN

        @rule("", table["pattern"])
        def line(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
            try:
                values = {k: float(v.replace(",", "")) for k, v in match.groupdict().items() if v and k != "cells"}
            except ValueError:
                log.problem(UNREADABLE, line)
                return
            if "cells" in groups:
                values = cells.read(match["cells"] or "") | values
            _report(log, line, {k: float(scales[k].convert(v)) if k in scales else v for k, v in values.items()})

    return Described


def _report(log: Recorder, line: Line, values: Values) -> None:
    total = values.pop("total_steps", None)
    if "eval_loss" in values and "loss" not in values:
        log.evaluate(line, values, values.get("step"))
    elif "step" not in values:
        log.attach(line, values)
    elif log.step(line, values["step"], values):
        log.configure({"total_steps": total})


def _check(format: type[Format], number: int, text: str, expected: dict[str, Any]) -> None:
    parser = Parser(Rulebook([format]))
    # A row that stands open lets a sample with no step of its own show what it adds.
    parser.log.progress.row = {"step": -1, "flags": 0}
    found = parser.ending(text.encode()).batch.rows[-1]
    if found == {"step": -1, "flags": 0}:
        raise ValueError(f"sample {number} gives no values: the pattern does not match it, or a group is not a number")
    for name, value in expected.items():
        got = found.get(name)
        if (
            got is None
            or not isinstance(value, int | float)
            or not (math.isclose(got, value) or repr(got) == repr(value))
        ):
            raise ValueError(f"sample {number} gives {name} = {got}, not {value}")
