"""Decides which source a file is: the one last read at its path, one that was rotated there, or a new one."""

import contextlib
import math
import os

from hub.errors import NotALog
from hub.store.manifest import Source
from hub.tail.chunks import continues, is_copy, is_earlier_copy
from hub.tail.families import kin, rotations
from hub.tail.streams import Stream, open_log


def at_path(sources: list[Source], path: str) -> Source | None:
    return next((source for source in sources if source.present and source.path == path), None)


def is_on_disk(source: Source) -> bool:
    with contextlib.suppress(OSError, NotALog), open_log(source.path) as stream:
        return source.present and continues(stream, source.cursor)
    return False


def hiding_places(source: Source) -> list[str]:
    """Where the rest of a source may be, now that its path holds something else; and files written since."""
    places, folder = [], os.path.dirname(source.path)
    for path in rotations(source.path):
        with contextlib.suppress(OSError):
            if os.stat(path).st_mtime >= source.modified - 1:
                places.append(path)
    with contextlib.suppress(OSError, NotALog):
        # Renamed to anything else: the inode is a hint, and the content must agree.
        for entry in os.scandir(folder):
            if entry.inode() == source.inode and entry.path != source.path and source.cursor.offset:
                with open_log(entry.path) as stream:
                    places += [entry.path] if continues(stream, source.cursor) else []
    return places


def moved_here(sources: list[Source], path: str, stream: Stream) -> Source | None:
    relative = kin(path)
    for source in reversed(sources):
        related = (relative.rotated and source.stream == relative.stream) or source.inode == stream.status.st_ino
        elsewhere = source.path != path and source.cursor.offset
        if related and elsewhere and continues(stream, source.cursor) and not is_on_disk(source):
            return source
    return None


def repeats_a_source(sources: list[Source], path: str, stream: Stream) -> bool:
    """Whether a rotated file is a copy of lines that were read, or will be, from the original."""
    relative = kin(path)
    for source in sources if relative.rotated else ():
        if source.stream != relative.stream:
            continue
        if is_on_disk(source):
            with contextlib.suppress(OSError, NotALog), open_log(source.path) as original:
                if is_copy(stream, original) or (source.cursor.offset and continues(stream, source.cursor)):
                    return True
        elif source.cursor.offset and is_earlier_copy(stream, source.cursor, source.modified):
            return True
    return False


def new_source(sources: list[Source], path: str, stream: Stream) -> Source:
    relative, born = kin(path), stream.status.st_mtime
    # A stream is ordered by `born`: later than the files that its name puts before it, whatever their times say.
    others = [other for other in sources if other.stream == relative.stream]
    later = [other for other in others if other.present and kin(other.path).order > relative.order]
    later = [other for other in later if other.modified > born or is_on_disk(other)]  # not one that was overwritten
    before = min((other.born for other in later), default=math.inf)
    after = max((other.born for other in others if other not in later), default=min(born, before) - 2)
    born = max(born, after + 0.001)
    born = born if born < before else (after + before) / 2
    return Source(max((source.id for source in sources), default=0) + 1, path, relative.stream, born, relative.launch)
