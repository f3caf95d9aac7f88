"""Results as JSON and CSV hold them. Text from logs stays text."""

import dataclasses
import json
import math
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import pyarrow as pa

# A spreadsheet runs a cell that starts with one of these.
_FORMULA = re.compile(r"[=+\-@\t\r]")


def plain(value: Any) -> Any:
    """Non-finite numbers become "nan", "inf" and "-inf"; times become ISO 8601."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(float(value))
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if dataclasses.is_dataclass(value):
        return plain(vars(value))
    return value.isoformat() if isinstance(value, datetime) else str(value)


def to_json(value: Any, indent: int | None = None) -> str:
    try:
        return json.dumps(value, indent=indent, allow_nan=False, default=plain)
    except (ValueError, TypeError):  # few results hold a NaN, and walking them all in Python is slow
        if indent is None and isinstance(value, list):
            return f"[{', '.join(map(to_json, value))}]"
        return json.dumps(plain(value), indent=indent, allow_nan=False)


def records(table: pa.Table) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = table.to_pylist(maps_as_pydicts="strict")
    return rows


def csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return to_json(value) if isinstance(value, Mapping | list) else plain(value)
