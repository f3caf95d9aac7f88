"""What people say about a run: tags, a note, and whether lists leave it out.

Each label is a small file in the run's `facts` folder. So writers need no lock and do not undo one another, and the
run's stamp covers them. None ends in `.json`, which would make it a setting.
"""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hub.errors import HubError
from hub.store.file_names import natural
from hub.store.files import digest, put
from hub.store.stale import looks_again, read_file

LONGEST_TAG, MOST_TAGS, LONGEST_NOTE = 100, 50, 4000
_TAG, _NOTE, _HIDDEN = "tag-", "note", "hidden"
_CHAIN_NOTE, _CHAIN_HIDDEN = "chain-note", "chain-hidden"


class BadLabel(HubError):
    """A label is not text, or passes a limit."""


@dataclass(frozen=True)
class Labels:
    tags: tuple[str, ...] = ()
    note: str = ""
    hidden: bool = False


@dataclass
class StoredLabels:
    """A chain is not stored, so each of its jobs keeps the chain's note and hiding beside its own."""

    tags: set[str] = field(default_factory=set)
    note: str = ""
    hidden: bool = False
    chain_note: str | None = None
    chain_hidden: bool = False
    damaged: list[Path] = field(default_factory=list)

    def of_run(self) -> Labels:
        return Labels(_in_order(self.tags), self.note or self.chain_note or "", self.hidden or self.chain_hidden)


def of_chain(jobs: Sequence[StoredLabels]) -> Labels:
    """A job that joins later takes nothing away, and hiding one job does not hide the others."""
    notes = [job.note for job in jobs if job.note] + [job.chain_note for job in jobs if job.chain_note is not None]
    return Labels(
        _in_order({tag for job in jobs for tag in job.tags}),
        notes[-1] if notes else "",
        any(job.chain_hidden for job in jobs) or all(job.hidden for job in jobs),
    )


def _in_order(tags: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(sorted(tags), key=natural))


def clean_tag(text: str) -> str:
    """Spellings that look the same are one tag."""
    tag = unicodedata.normalize("NFC", text.strip())
    if not tag:
        raise BadLabel("A tag cannot be empty.")
    if len(tag) > LONGEST_TAG:
        raise BadLabel(f"A tag can have {LONGEST_TAG} characters, not {len(tag):,}; put longer text in the note.")
    if any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in tag):
        raise BadLabel(f"The tag {tag!r} is not one line of UTF-8 text; leave out its control characters.")
    return tag


@dataclass
class LabelChange:
    """None leaves a label as it is, and an empty note removes it. Raises BadLabel."""

    tag: Sequence[str] = ()
    untag: Sequence[str] = ()
    note: str | None = None
    hidden: bool | None = None

    def __post_init__(self) -> None:
        self.tag, self.untag = (_in_order(set(map(clean_tag, tags))) for tags in (self.tag, self.untag))
        self.note = self.note and self.note.strip()
        if both := set(self.tag) & set(self.untag):
            raise BadLabel(f"The tag {min(both)} cannot be both added and removed; choose one.")
        if len(note := self.note or "") > LONGEST_NOTE:
            raise BadLabel(f"A note can have {LONGEST_NOTE:,} characters, not {len(note):,}; shorten it.")
        if any(unicodedata.category(character) == "Cs" for character in note):
            raise BadLabel("The note is not UTF-8 text; check the terminal's encoding.")

    def __bool__(self) -> bool:
        return bool(self.tag or self.untag) or self.note is not None or self.hidden is not None

    def check_room(self, name: str, labels: Labels) -> None:
        count = len({*labels.tags, *self.tag} - set(self.untag))
        if count > max(MOST_TAGS, len(labels.tags)):
            raise BadLabel(f"A run can have {MOST_TAGS} tags, and {name} would have {count:,}; remove some first.")


def read_labels(paths: Iterable[Path]) -> StoredLabels:
    """From the files of a `facts` folder. One that cannot be read costs only its own label."""
    found = StoredLabels()
    for path in paths:
        try:
            if path.name == _HIDDEN:
                found.hidden = True
            elif path.name == _CHAIN_HIDDEN:
                found.chain_hidden = True
            elif path.name == _NOTE:
                found.note = read_file(path).decode()
            elif path.name == _CHAIN_NOTE:
                found.chain_note = read_file(path).decode()
            elif path.name.startswith(_TAG):
                if _tag_file(tag := read_file(path).decode()) == path.name:
                    found.tags.add(tag)
                else:
                    found.damaged.append(path)
        except FileNotFoundError:
            continue  # removed since the folder was listed
        except (OSError, UnicodeError):
            found.damaged.append(path)
    return found


@looks_again
def write_labels(folder: Path, change: LabelChange, *, for_chain: bool) -> None:
    written = {_tag_file(tag): tag for tag in change.tag}
    removed = [_tag_file(tag) for tag in change.untag]
    if change.note is not None and (for_chain or change.note):
        written[_CHAIN_NOTE if for_chain else _NOTE] = change.note
    elif change.note is not None:
        removed += [_NOTE, _CHAIN_NOTE]
    if change.hidden:
        written[_CHAIN_HIDDEN if for_chain else _HIDDEN] = ""
    elif change.hidden is not None:
        removed += [_HIDDEN, _CHAIN_HIDDEN]
    for name, text in written.items():
        put(folder / name, text.encode())
    for name in removed:
        (folder / name).unlink(missing_ok=True)


def _tag_file(tag: str) -> str:
    return _TAG + digest(tag)
