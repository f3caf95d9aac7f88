"""What a file's name says: its place in an order, and its scheduler's job."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

# A scheduler's id has at least five digits unless the name says what it is. Dates and times are none.
_JOB_ID = re.compile(
    r"(?:(?:slurm|job)[-_.]?(?=\d)|\.[oe](?=\d+$)|(?<![\d.])(?=\d{5,9}(?!\d)))(\d{1,9}(?:_\d{1,4})?)(?!\d)"
)
_DATE = re.compile(r"(?<!\d)20\d\d-?[01]\d-?[0-3]\d(?:[-_T]?\d\d[-_:]?\d\d(?:[-_:]?\d\d)?)?(?!\d)")
_SCHEDULERS_FILE = re.compile(r".*\.(?:(?:std)?(?:out|err)|[oe]\d+)|(?:slurm|job)[-_.]?\d.*")


@lru_cache(maxsize=50_000)
def natural(text: str) -> tuple[Any, ...]:
    """A sort key under which `job-9` comes before `job-10`."""
    return tuple(int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d{1,18})", text)))


@lru_cache(maxsize=50_000)
def job_id(path: str) -> str | None:
    """The scheduler's id in the name of a file that a scheduler writes, with an array's task."""
    name = path.rpartition("/")[2]
    found = _JOB_ID.findall(_DATE.sub("", name)) if _SCHEDULERS_FILE.fullmatch(name) else []
    return found[-1] if found else None
