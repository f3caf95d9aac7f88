"""Writing files so that a crash leaves either all of one or none of it."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from hub.errors import NoHardLinks
from hub.store.sharing import share
from hub.store.stale import looks_again

FileSignature = tuple[int, int, int]
# Without blocking, in case the file has just become a pipe.
READING = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_NO_LINKS = (errno.EPERM, errno.EACCES, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EMLINK, errno.EXDEV)


def encode_name(name: str) -> bytes:
    """Names are stored as UTF-8 whatever the locale, since people with different ones share a store."""
    return name.encode(errors="surrogateescape")


def decode_name(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def digest(text: str) -> str:
    return hashlib.sha256(encode_name(text)).hexdigest()[:32]


def unique() -> str:
    return os.urandom(6).hex()


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("xb") as file:
            share(path)
            yield file
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        with contextlib.suppress(OSError):
            path.unlink()
        raise


@looks_again
def fresh_status(path: str) -> os.stat_result:
    """Only a regular file is opened: opening a pipe would start its waiting writer, and closing it would kill that."""
    status = os.stat(path)
    return _opened_status(path) if stat.S_ISREG(status.st_mode) else status


def signature_of(status: os.stat_result) -> FileSignature:
    """Changes when the file does."""
    return status.st_ino, status.st_size, status.st_mtime_ns


def file_signature(path: str, status_of: Callable[[str], os.stat_result] = fresh_status) -> FileSignature | None:
    with contextlib.suppress(OSError):
        return signature_of(status_of(path))
    return None


@looks_again
def fresh_folder_status(path: str) -> os.stat_result:
    return _opened_status(f"{path}/") if os.name == "posix" else os.stat(path)


def _opened_status(path: str) -> os.stat_result:
    """Opening makes NFS ask the server; a bare stat may answer from its cache."""
    descriptor = os.open(path, READING)
    try:
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


def sync_folder(folder: Path) -> None:
    # Some network file systems refuse this, having made the entry durable already.
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@looks_again
def put(path: Path, data: bytes, *, only_new: bool = False) -> None:
    """Publish a whole file. With `only_new`, raises FileExistsError rather than replace one."""
    draft = path.with_name(f".{unique()}.tmp")
    with new_file(draft) as file:
        file.write(data)
    try:
        if only_new:
            os.link(draft, path)
        else:
            draft.replace(path)
    except FileExistsError:
        # NFS may repeat a link that worked, and then report that the name is taken.
        if draft.stat().st_nlink != 2:
            raise
    except OSError as error:
        if only_new and error.errno in _NO_LINKS:  # having just made the draft, we may write here
            raise NoHardLinks(error.errno, "its file system has no hard links", str(path.parent)) from None
        raise
    finally:
        with contextlib.suppress(OSError):  # a draft left behind does not undo what was published
            draft.unlink()
