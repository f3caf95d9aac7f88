"""One line about each run, as `runs`, /api/runs and the list page give it."""

import time
from dataclasses import dataclass, field
from typing import Any

from hub.analysis.overview import Catalogue, Overview
from hub.store.timeline import natural
from hub.words.causes import explain
from hub.words.speed import estimates

STATUSES = ("failed", "stalled", "damaged", "running", "stopped", "finished")  # those that need attention first
_KEYS_WHEN_DAMAGED = ("name", "status", "format", "last_step", "parquet", "estimated", "error")


@dataclass
class ShortCause:
    kind: str
    message: str


@dataclass(kw_only=True)
class Listing:
    name: str
    format: str | None = None
    status: str
    last_step: int | None = None
    parquet: str | None = None
    total_steps: int | None = None
    loss: float | None = None
    lr: float | None = None
    grad_norm: float | None = None
    step_time_s: float | None = None
    tokens_per_s: float | None = None
    mfu: float | None = None
    eta_s: float | None = None
    updated: float | None = None
    cause: ShortCause | None = None
    estimated: dict[str, str] = field(default_factory=dict)
    error: str | None = None  # of a damaged run

    def as_json(self) -> dict[str, Any]:
        if self.error:
            return {key: getattr(self, key) for key in _KEYS_WHEN_DAMAGED}
        keys = vars(self) | {"cause": self.cause and vars(self.cause)}
        del keys["error"]
        return keys


def listing(brief: Overview, status: str | None = None) -> Listing:
    run, status, cause = brief.run, status or brief.status(), brief.pulse.blame and explain(brief.pulse.blame)
    return Listing(
        name=run.name,
        format=run.format,
        status=status,
        last_step=run.last_step,
        parquet=run.published,
        total_steps=run.config.get("total_steps"),
        loss=brief.latest["loss"],
        lr=brief.latest["lr"],
        grad_norm=brief.latest["grad_norm"],
        step_time_s=brief.speed.step_time_s,
        tokens_per_s=brief.speed.tokens_per_s,
        mfu=brief.speed.utilisation.mfu,
        eta_s=brief.eta_s(status),
        updated=brief.pulse.written,
        cause=ShortCause(cause.kind, cause.message) if cause else None,
        estimated=estimates(run, brief.speed),
    )


def listings(catalogue: Catalogue, names: list[str] | None = None) -> list[Listing]:
    now = time.time()
    return [
        listing(found, found.status(now))
        if isinstance(found, Overview)
        else Listing(name=name, status="damaged", error=str(found))
        for name, found in catalogue.overviews(names).items()
    ]


def by_attention(listed: Listing) -> tuple[Any, ...]:
    return STATUSES.index(listed.status), natural(listed.name)
