"""Where the store is. Kept apart so that `trainhub run` can know it without loading Arrow."""

import os
from pathlib import Path


def store_path(given: str | os.PathLike[str] | None = None) -> Path:
    return Path(os.path.abspath(os.path.expanduser(given or os.environ.get("TRAINHUB_STORE") or ".trainhub")))
