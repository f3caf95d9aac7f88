"""Removes the copies of a sent run. Only files in this store's own `sent` folder are ever touched."""

import contextlib
import os
from pathlib import Path

from hub.errors import HubError, reason
from hub.ingest.mirror import copies_in
from hub.send.local_file import log_of
from hub.sources.families import STATE, classify
from hub.store import sent
from hub.store.folder import Store
from hub.store.manifest import Manifest


def copies_of(store: Store, name: str) -> list[str]:
    """With those that were never read since they repeat another, and without those that another run reads too."""
    try:
        manifest = store.run(name).manifest
        paths = _paths(manifest)
    except HubError:  # a damaged run still lists its families
        manifest, paths = None, store.families(name)
    logs = {log_of(place.path_in(store.path)) for path in paths if (place := sent.place_of(path))}
    origins = {place.origin for log in logs if (place := sent.place_of(log))}
    if not logs:
        return []
    if manifest and any(source.series or source.other_series for source in manifest.sources):
        logs -= _read_by_others(store, name)
    families = {classify(log).family for log in logs}
    homes = {classify(log).home for log in logs if classify(log).sort == STATE}

    def is_own(path: str) -> bool:
        place = classify(path)
        is_related = log_of(path) in logs or place.family in families or (place.sort == STATE and place.home in homes)
        return is_related and store.run_of(place.family) in (None, name)

    return [path for origin in origins for path in copies_in(sent.origin_folder(store.path, origin)) if is_own(path)]


def _paths(manifest: Manifest) -> list[str]:
    return [*(source.path for source in manifest.sources), *manifest.copies]


def _read_by_others(store: Store, name: str) -> set[str]:
    paths = set[str]()
    for other in set(store.names()) - {name}:
        with contextlib.suppress(HubError):
            paths.update(_paths(store.run(other).manifest))
    return {place.path_in(store.path) for path in paths if (place := sent.place_of(path))}


def remove_copies(store: Store, paths: list[str]) -> int:
    """Returns the bytes that are freed."""
    freed, top = 0, store.path / sent.FOLDER
    for path in paths:
        try:
            with contextlib.suppress(FileNotFoundError):
                freed += os.lstat(path).st_size
                os.unlink(path)
        except OSError as error:
            raise HubError(f"The run is removed, but not its copy {path} ({reason(error)}); ask its owner.") from None
        with contextlib.suppress(OSError):
            if place := sent.place_of(path):
                sent.note_path(store.path, place).unlink(missing_ok=True)
            for folder in Path(path).relative_to(top).parents[:-2]:
                (top / folder).rmdir()
    return freed
