"""One line about each run, from its manifest and its latest rows alone."""

import math
from dataclasses import dataclass

import numpy as np

from hub.analysis import speed
from hub.analysis.columns import Columns
from hub.analysis.status import Pulse, pulse
from hub.errors import HubError
from hub.store.folder import Store
from hub.store.reader import Run
from hub.store.timeline import natural

RECENT_ROWS = 2000
_COLUMNS = ["step", "attempt", "flags", "timestamp", "loss", "lr", "grad_norm", *speed.COLUMNS]


@dataclass
class Overview:
    """It holds for as long as the run does not change; only the status also depends on the time."""

    run: Run
    pulse: Pulse
    speed: speed.Speed
    latest: dict[str, float | None]
    trend: list[float]  # a few of the recent losses

    def status(self, now: float | None = None) -> str:
        return self.pulse.status(self.run, now)

    def eta_s(self, status: str) -> float | None:
        return speed.remaining_s(self.run, self.speed) if status == "running" else None


def overview(run: Run) -> Overview:
    table = run.rows(_COLUMNS, last=RECENT_ROWS)
    recent, latest = Columns.of(table), {}
    for name in ("loss", "lr", "grad_norm"):
        printed = np.flatnonzero(table[name].is_valid().to_numpy())
        latest[name] = float(recent[name][printed[-1]]) if len(printed) else None
    nan = run.attempts and run.attempts[-1].record.end.silent_nan
    if nan and nan.role == "root":
        latest["loss"] = math.nan  # not the last healthy loss, nor the 0 that hides it
    losses = recent["loss"][np.isfinite(recent["loss"]) & ((recent["loss"] != 0) | (not nan))]
    trend = [float(part.mean()) for part in np.array_split(losses, min(len(losses), 24))] if len(losses) else []
    return Overview(run, pulse(run, recent), speed.steady_speed(recent, run.config), latest, trend)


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

    def overviews(self, names: list[str] | None = None) -> dict[str, Overview | HubError]:
        """By name. A damaged run has its error instead, and keeps no other from opening."""
        stamps = dict(self.store.stamps()) if names is None else {name: self.store.stamp(name) for name in names}
        found: dict[str, Overview | HubError] = {}
        for name in set(self._known) - stamps.keys():
            self._known.pop(name, None)
        for name in sorted(stamps, key=natural):
            try:
                found[name] = self.get(name, stamps[name])
            except HubError as error:
                found |= {name: error} if name in self.store else {}
        return found
