"""A run's rows as NumPy columns, and the few facts about them that several analyses need."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pyarrow as pa

from hub.store.derive import numbers, positive
from hub.store.reader import Run
from parsers.records import Config
from parsers.schema import LEVEL_BITS, LEVEL_SHIFT, Array

_WARM_UP = 2  # rows: the first holds start-up work, and Megatron folds it into the second too
_EVALUATION = 7


@dataclass
class Frame:
    """Null reads as NaN; `timestamp` is in seconds."""

    columns: dict[str, Array]

    @classmethod
    def of(cls, table: pa.Table) -> Self:
        columns = {}
        for name, column in zip(table.column_names, table.columns, strict=True):
            if name == "timestamp":
                columns[name] = numbers(column.cast(pa.int64())) / 1e6
            elif name in ("step", "attempt", "superseded", "source", "line", "offset", "flags"):
                columns[name] = column.to_numpy()
            elif name != "extra":
                columns[name] = numbers(column)
        return cls(columns)

    def __len__(self) -> int:
        return len(self["step"])

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    def where(self, chosen: Array | slice) -> Self:
        return type(self)({name: column[chosen] for name, column in self.columns.items()})

    def training(self) -> Self:
        """Without the rows that hold only an evaluation."""
        trained = self["flags"] >> LEVEL_SHIFT & LEVEL_BITS != _EVALUATION
        return self if trained.all() else self.where(trained)

    def warm(self) -> Array:
        """For each training row, whether its attempt had warmed up."""
        attempt = self["attempt"]
        first, end = attempt.searchsorted(attempt), attempt.searchsorted(attempt, "right")
        warm: Array = np.arange(len(attempt)) - first >= np.minimum(_WARM_UP, (end - first) // 2)
        return warm


def load(run: Run, columns: Sequence[str], *, superseded: bool = False, last: int | None = None) -> Frame:
    return Frame.of(run.rows(list({"step", "attempt", "flags", *columns}), superseded=superseded, last=last))


def median(values: Array) -> float | None:
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if len(finite) else None


def samples(frame: Frame, config: Config) -> Array:
    """Samples so far: as printed, else the step times a fixed batch."""
    printed = frame["consumed_samples"]
    return printed if np.isfinite(printed).any() else frame["step"] * positive(config.get("global_batch_size"))


def tokens(frame: Frame, config: Config) -> Array:
    printed = frame["consumed_tokens"]
    return printed if np.isfinite(printed).any() else samples(frame, config) * positive(config.get("seq_length"))


def zone(name: object) -> tzinfo | None:
    """A zone by name (`Asia/Shanghai`) or offset (`+08:00`); None, this machine's, if it is neither."""
    try:
        return (
            ZoneInfo(name)
            if isinstance(name, str) and name[:1].isalpha()
            else datetime.strptime(str(name), "%z").tzinfo
        )
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None
