"""The runs and chains of a store. Each is worked out again only when it has changed."""

import contextlib
import fnmatch
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from hub.analysis.chains import Chain, Chains, find_chains
from hub.analysis.overview import Overview, overview
from hub.analysis.resumes import Leg
from hub.errors import HubError, RunDamaged
from hub.store.commits import Stamp
from hub.store.file_names import natural
from hub.store.folder import Store
from hub.store.reader import Run
from hub.store.views import as_one

_LIVE_RUNS = 128  # whose latest rows stay in memory


@dataclass
class _Entry:
    stamp: object
    run: Run
    kept: dict[str, pa.Table] | None = None  # the latest rows of a run that has been seen to change

    @cached_property
    def overview(self) -> Overview:
        try:
            return overview(self.run, self.kept)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:  # one run must not end a whole list
            raise RunDamaged(
                f"The run {self.run.name} cannot be understood ({error!r}); "
                "rebuild it from its log with `trainhub ingest --again`."
            ) from error

    @cached_property
    def leg(self) -> Leg:
        return Leg(self.run)


class Catalogue:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._runs: dict[str, _Entry] = {}
        self._changed: dict[str, None] = {}  # the latest last
        self._views: dict[str, _Entry] = {}
        self._chains: tuple[object, Chains] = None, Chains()
        self._listed: dict[str, Stamp] = {}

    @property
    def size(self) -> int:
        """The runs that have been read so far."""
        return len(self._runs)

    @property
    def listed_stamps(self) -> Mapping[str, Stamp]:
        """As of the last listing of all runs."""
        return self._listed

    def get(self, name: str) -> Overview:
        """Of a run, or of a chain."""
        return self._named(name).overview

    def run(self, name: str) -> Run:
        return self._named(name).run

    def stamp(self, name: str) -> object:
        """Changes when a run does, or when a chain has been read anew."""
        return self.store.stamp(name) or (view.stamp if (view := self._views.get(name)) else None)

    def known(self, name: str) -> Overview | None:
        """As of the last listing, with no look at the store."""
        entry = self._runs.get(name) or self._views.get(name)
        return vars(entry).get("overview") if entry else None

    def _named(self, name: str) -> _Entry:
        stamp = self.store.stamp(name)
        chain = None if stamp else self.chains().by_name.get(name)
        return self._view(chain) if chain else self._entry(name, stamp)

    def _entry(self, name: str, stamp: object) -> _Entry:
        entry = self._runs.get(name)
        if entry is None or entry.stamp != stamp:
            run = self.store.run(name)
            for source in run.manifest.sources:  # half of a manifest's memory, and only a writer needs it
                source.state = source.first_state = None
            entry = self._runs[name] = _Entry(stamp, run, self._hand_on_rows(name, entry) if entry else None)
        return entry

    def _hand_on_rows(self, changed: str, before: _Entry) -> dict[str, pa.Table]:
        """The runs that changed longest ago give theirs up."""
        self._changed[changed] = self._changed.pop(changed, None)
        for name in list(self._changed)[:-_LIVE_RUNS]:
            self._changed.pop(name, None)
            if entry := self._runs.get(name):
                entry.kept = None
        return dict(before.kept or {})

    def _view(self, chain: Chain) -> _Entry:
        members = [self._runs.get(name) or self._entry(name, self.store.stamp(name)) for name in chain.members]
        stamp, view = [(member.run.name, member.stamp) for member in members], self._views.get(chain.name)
        if view is None or view.stamp != stamp:
            run = as_one(chain.name, [member.run for member in members], is_sequence=chain.is_sequence)
            view = self._views[chain.name] = _Entry(stamp, run)
        return view

    def chains(self, *, as_listed: bool = False) -> Chains:
        """A damaged run is in none. With `as_listed`, as of the last listing of all runs."""
        stamps = self._listed if as_listed else dict(self.store.stamps())
        if self._chains[0] != stamps:
            legs = []
            for name, stamp in stamps.items():
                with contextlib.suppress(HubError):
                    legs += [entry.leg] if (entry := self._entry(name, stamp)).run.attempts else []
            self._chains = stamps, find_chains(legs, stamps.keys())
            self._views = {name: view for name, view in self._views.items() if name in self._chains[1].by_name}
        return self._chains[1]

    def may_be_chained(self, names: list[str]) -> bool:
        """Whether one of these runs goes on from another, which is cheaper to tell than from which."""
        for name in names:
            with contextlib.suppress(HubError):
                leg = self._entry(name, self.store.stamp(name)).leg
                if leg.run.attempts and (leg.run.joined_as or leg.loaded or leg.begins_late):
                    return True
        return False

    def chains_among(self, names: list[str]) -> dict[str, Chain]:
        """The chains that have no other jobs than these."""
        chains = self.chains().by_name if self.may_be_chained(names) else {}
        return {name: chain for name, chain in chains.items() if set(chain.members) <= set(names)}

    def matching(self, pattern: str) -> dict[str, list[str]]:
        """The runs and chains of this name or pattern, each with its jobs. All of a chain's jobs give the chain."""
        if pattern in self.store:
            return {pattern: [pattern]}
        chains = self.chains().by_name
        if pattern in chains:
            return {pattern: chains[pattern].members}
        runs = set(fnmatch.filter(self.store.names(), pattern))
        found = {
            name: chain.members
            for name, chain in chains.items()
            if fnmatch.fnmatch(name, pattern) or runs.issuperset(chain.members)
        }
        found |= {name: [name] for name in runs.difference(*found.values())}
        return {name: found[name] for name in sorted(found, key=natural)}

    def overviews(self, names: list[str] | None = None) -> dict[str, Overview | HubError]:
        """By name. A damaged run has its error instead, and keeps no other from opening."""
        self._listed = dict(self.store.stamps()) if names is None else self._listed
        stamps = self._listed if names is None else {name: self.store.stamp(name) for name in names}
        found: dict[str, Overview | HubError] = {}
        for name in set(self._runs) - stamps.keys() if names is None else ():
            self._runs.pop(name, None)
        for name in sorted(stamps, key=natural):
            try:
                found[name] = self._entry(name, stamps[name]).overview
            except HubError as error:
                found |= {name: error} if name in self.store else {}
        return found

    def overview_of(self, chain: Chain) -> Overview | HubError:
        try:
            return self._view(chain).overview
        except HubError as error:
            return error
