"""Errors that are shown to the user as they are: one sentence, with cause and remedy."""

from __future__ import annotations

import os
import shlex
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import Self


class HubError(Exception):
    """Something that the user can put right."""


class RunBusy(HubError):
    """Another process is writing the run."""

    surely_alive = False  # it is on this host, where that can be checked


class RunUnreadable(HubError):
    """A stored run cannot be read. Unless it is `RunDamaged`, its files may be sound, and must be left alone."""

    @classmethod
    def because(cls, name: str, folder: object, error: OSError) -> Self:
        remedy = "try again"
        if isinstance(error, PermissionError):
            remedy = f"its owner can share it with `chmod -R g+rwX {shlex.quote(str(folder))}`"
        return cls(f"The run {name} cannot be read ({reason(error)}); {remedy}.")


class RunDamaged(RunUnreadable):
    """A stored file is missing, or does not hold what was written."""


class NotALog(HubError):
    """A file holds nothing of a training job."""


class UnknownKind(NotALog):
    """A file is neither text nor of a kind that we read."""


class FormatLacking(HubError):
    """A log was read with a format that this command does not have."""


class NoHardLinks(OSError):
    """As on a mounted bucket, or on exFAT."""


class StoreUnwritable(HubError):
    """The store is full, read-only or out of reach."""

    @classmethod
    def because(cls, store: object, error: OSError) -> Self:
        if isinstance(error, NoHardLinks):
            return cls(
                f"The store {store} is on a file system with no hard links, such as a mounted bucket; "
                "put it on a local disk, NFS or Lustre with --store (the logs can stay where they are)."
            )
        if isinstance(error, PermissionError) and error.filename:
            return cls(
                f"The store {store} cannot be written ({reason(error)} for {error.filename}); "
                "ask its owner to share it with `chmod -R g+rwX`, or choose another with --store."
            )
        return cls(f"The store {store} cannot be written ({reason(error)}); fix that, or choose another with --store.")


def reason(error: OSError) -> str:
    is_arrows = error.errno and "[errno" in str(error.strerror)  # it wraps the system's words in its own
    return (os.strerror(error.errno or 0) if is_arrows else error.strerror or str(error)).lower()


def unreadable(path: object, error: OSError) -> HubError:
    return HubError(f"{path} cannot be read ({reason(error)}); check the path and its permissions.")
