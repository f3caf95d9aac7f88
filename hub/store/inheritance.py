"""What people have recorded about a run outlives it, when its files prove to be another run's."""

import contextlib

from hub.errors import StoreUnwritable
from hub.store.commits import FACTS, restamp
from hub.store.files import put
from hub.store.folder import Store
from hub.store.sharing import make_folder
from hub.store.stale import read_file


def inherit(store: Store, heir: str, absorbed: str) -> None:
    """Copies facts and labels. Each is a file named for its key, so the heir's own stand."""
    try:
        if paths := sorted((store.folder(absorbed) / FACTS).glob("[!.]*")):
            folder = make_folder(store.folder(heir), FACTS)
            for path in paths:
                with contextlib.suppress(FileExistsError, FileNotFoundError):
                    put(folder / path.name, read_file(path), only_new=True)
            restamp([folder])
    except OSError as error:
        raise StoreUnwritable.because(store.path, error) from None
