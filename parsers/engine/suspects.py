"""The clues of one attempt, and whether the job has outlived them."""

from dataclasses import dataclass, field, replace
from typing import Any

from parsers.model.records import Clue

_MOST_CLUES, _MOST_RANKS = 40, 5000


@dataclass
class Suspects:
    clues: list[Clue] = field(default_factory=list)
    culprit: dict[str, Any] = field(default_factory=dict)

    @property
    def has_failed(self) -> bool:
        return any(not clue.survived for clue in self.clues)

    def add(self, clue: Clue, *, supersedes: bool) -> None:
        """The first clue of each kind is kept, with the ranks that repeat it."""
        if supersedes:
            self.clues = [known for known in self.clues if (known.kind, known.rank) != (clue.kind, clue.rank)]
        ranks = () if clue.rank is None else (clue.rank,)
        for index, known in enumerate(self.clues):
            if known.kind == clue.kind and known.role == clue.role and not known.survived:
                is_new = clue.rank not in known.ranks and len(known.ranks) < _MOST_RANKS
                host = known.host or (clue.host if known.rank is None else None)
                self.clues[index] = replace(known, ranks=known.ranks + ranks * is_new, host=host)
                return
        if len(self.clues) < _MOST_CLUES:
            self.clues.append(replace(clue, ranks=ranks))

    def step_followed(self, offset: int) -> None:
        """One more step may be a late line from another rank; two prove that the job went on."""
        aged = (replace(clue, survived=clue.survived + (clue.offset < offset)) for clue in self.clues)
        self.clues, self.culprit = [clue for clue in aged if clue.survived < 2], {}

    def outlive(self) -> None:
        self.clues = [replace(clue, survived=1) for clue in self.clues]
