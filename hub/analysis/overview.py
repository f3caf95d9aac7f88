"""One line about each run, from its manifest and its latest rows alone."""

import math
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hub.analysis import speed
from hub.analysis.columns import Columns
from hub.analysis.status import Pulse, pulse
from hub.errors import HubError
from hub.store.folder import Store
from hub.store.reader import PUBLISHED, Run
from hub.store.timeline import natural

RECENT_ROWS = 2000
_COLUMNS = ["step", "attempt", "flags", "timestamp", "loss", "lr", "grad_norm", *speed.COLUMNS]
_ATTENTION = ("failed", "stalled", "damaged", "running", "stopped", "finished")


@dataclass
class Overview:
    """It holds for as long as the run does not change; only the status also depends on the time."""

    run: Run
    pulse: Pulse
    speed: speed.Speed
    latest: dict[str, float | None]
    trend: list[float]  # a few of the recent losses

    def listing(self, now: float | None = None) -> dict[str, Any]:
        status = self.pulse.status(self.run, now)
        eta = speed.remaining_s(self.run, self.speed) if status == "running" else None
        return self._timeless | {"status": status, "eta_s": eta}

    @cached_property
    def _timeless(self) -> dict[str, Any]:
        run, cause = self.run, self.pulse.cause
        return {
            "name": run.name,
            "format": run.format,
            "status": None,
            "last_step": run.last_step,
            "parquet": run.folder and f"{run.folder}/{PUBLISHED}",
            "total_steps": run.config.get("total_steps"),
            **self.latest,
            "step_time_s": self.speed.step_time_s,
            "tokens_per_s": self.speed.tokens_per_s,
            "mfu": self.speed.utilisation.mfu,
            "eta_s": None,
            "updated": self.pulse.written,
            "cause": cause and {"kind": cause.kind, "message": cause.message},
            "estimated": speed.estimates(run, self.speed),
        }


def overview(run: Run) -> Overview:
    table = run.rows(_COLUMNS, last=RECENT_ROWS)
    recent, latest = Columns.of(table), {}
    for name in ("loss", "lr", "grad_norm"):
        printed = np.flatnonzero(table[name].is_valid().to_numpy())
        latest[name] = float(recent[name][printed[-1]]) if len(printed) else None
    nan = run.attempts and run.attempts[-1].told.silent_nan
    if nan and nan.role == "root":
        latest["loss"] = math.nan  # not the last healthy loss, nor the 0 that hides it
    losses = recent["loss"][np.isfinite(recent["loss"]) & ((recent["loss"] != 0) | (not nan))]
    trend = [float(part.mean()) for part in np.array_split(losses, min(len(losses), 24))] if len(losses) else []
    return Overview(run, pulse(run, recent), speed.steady_speed(recent, run.config), latest, trend)


def damaged(name: str, error: HubError) -> dict[str, Any]:
    unknown = dict.fromkeys(("format", "last_step", "parquet"))
    return {"name": name, "status": "damaged", **unknown, "estimated": {}, "error": str(error)}


def by_attention(listing: dict[str, Any]) -> tuple[Any, ...]:
    return _ATTENTION.index(listing["status"]), natural(listing["name"])


class Catalogue:
    """The overviews of a store's runs, each worked out again only when its run has changed."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._known: dict[str, tuple[object, Overview]] = {}

    def get(self, name: str, stamp: object = None) -> Overview:
        stamp = stamp or self.store.stamp(name)
        known = self._known.get(name)
        if known is None or known[0] != stamp:
            run = self.store.run(name)
            for source in run.manifest.sources:  # half of a manifest's memory, and only a writer needs it
                source.state = source.first_state = None
            known = self._known[name] = stamp, overview(run)
        return known[1]

    def known(self, name: str) -> Overview | None:
        """As of the last listing, with no look at the store."""
        return self._known.get(name, (None, None))[1]

    def listings(self, names: list[str] | None = None) -> list[dict[str, Any]]:
        """By name. A damaged run is listed as such, and keeps no other from opening."""
        stamps = dict(self.store.stamps()) if names is None else {name: self.store.stamp(name) for name in names}
        listed, now = [], time.time()
        for name in set(self._known) - stamps.keys():
            self._known.pop(name, None)
        for name in sorted(stamps, key=natural):
            try:
                listed.append(self.get(name, stamps[name]).listing(now))
            except HubError as error:
                listed += [damaged(name, error)] if name in self.store else []
        return listed
