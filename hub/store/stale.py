"""On NFS, a file that another host has removed or replaced gives ESTALE, even while it is open.

Its path may well lead to a good file, so the error means "look again".
"""

from __future__ import annotations

import errno
import functools
import os
import stat
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from typing import ParamSpec

    Arguments = ParamSpec("Arguments")

_PAUSES_S = (0, 0, 0, 0.01, 0.02, 0.05, 0.1)
Result = TypeVar("Result")


def is_stale(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno == errno.ESTALE


def looks_again(work: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For work that opens its own files and can be repeated. An error that persists is raised."""

    @functools.wraps(work)
    def patiently(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        for pause in _PAUSES_S:
            try:
                return work(*arguments, **options)
            except OSError as error:
                if not is_stale(error):
                    raise
            time.sleep(pause)
        return work(*arguments, **options)

    return patiently


@looks_again
def read_file(path: Path) -> bytes:
    return path.read_bytes()


def _mode(status_of: Callable[[str], os.stat_result], path: str) -> int:
    """As with `os.path.exists`, any error means that nothing is there; but a stale handle must persist first."""
    try:
        return looks_again(status_of)(path).st_mode
    except (OSError, ValueError):
        return 0


def exists(path: str) -> bool:
    """A broken link does."""
    return bool(_mode(os.lstat, path))


def is_file(path: str) -> bool:
    return stat.S_ISREG(_mode(os.stat, path))


def is_folder(path: str) -> bool:
    return stat.S_ISDIR(_mode(os.stat, path))
