"""Times of arrival that only an earlier, live reading could know, and which a later reading must give back."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from hub.store.derive import with_column
from parsers.model.schema import ARRIVAL, Array, Row

COLUMNS = ["offset", "timestamp", "flags"]


@dataclass(frozen=True)
class Arrivals:
    offsets: Array = field(default_factory=lambda: np.empty(0, np.int64))  # rising
    times: Array = field(default_factory=lambda: np.empty(0, np.int64))

    def adding(self, rows: list[Row], tables: list[pa.Table]) -> Self:
        arrived = [row for row in rows if row["flags"] & ARRIVAL]
        offsets, times = ([np.array([row[name] for row in arrived], np.int64)] for name in COLUMNS[:2])
        for table in tables:
            chosen = table["flags"].to_numpy() & ARRIVAL > 0
            offsets.append(table["offset"].to_numpy()[chosen])
            times.append(table["timestamp"].to_numpy()[chosen].astype(np.int64))
        every_offset, every_time = np.concatenate([*offsets, self.offsets]), np.concatenate([*times, self.times])
        order = every_offset.argsort()
        return type(self)(every_offset[order], every_time[order])

    def fill_rows(self, rows: list[Row]) -> None:
        for row in rows:
            if "timestamp" not in row and len(known := self.times[self.offsets == row["offset"]]):
                row["timestamp"], row["flags"] = int(known[0]), row["flags"] | ARRIVAL

    def fill_table(self, table: pa.Table) -> pa.Table:
        if not len(self.offsets) or not table["timestamp"].null_count:
            return table
        mine, printed = table["offset"].to_numpy(), table["timestamp"].to_numpy()
        at = self.offsets.searchsorted(mine).clip(max=len(self.offsets) - 1)
        known = (self.offsets[at] == mine) & np.isnat(printed)
        times = np.where(known, self.times[at].astype(printed.dtype), printed)
        table = with_column(table, "timestamp", pa.array(times))
        return with_column(table, "flags", pa.array(table["flags"].to_numpy() | known.astype(np.int32) * ARRIVAL))
