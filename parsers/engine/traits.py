"""What a format says about itself, which is all that the recorder knows of it."""

from collections.abc import Mapping
from enum import IntEnum
from typing import ClassVar

from parsers.model.schema import EVALUATION_LEVEL


class Level(IntEnum):
    """Who numbers the steps. Within an attempt, only the highest level that printed a step makes rows."""

    EPOCHS = 1  # lines that count only epochs
    ENGINE = 2  # a library that any trainer may run on; under a trainer, its values fill the trainer's rows
    SCRIPT = 3
    TRAINER = 4
    PLUGIN = 5
    EVALUATION = EVALUATION_LEVEL  # a row that holds only an evaluation is always kept


class Traits:
    # Classes that share a name are one format. One with no name is heard in every log, and numbers no steps.
    name: ClassVar[str] = ""
    about: ClassVar[str] = ""
    level: ClassVar[Level] = Level.PLUGIN
    # Every rank may print each step, so a step that comes again is a copy, not a restart.
    every_rank: ClassVar[bool] = False
    counts_micro_batches: ClassVar[bool] = False
    # Given to `Recorder.advise` in each attempt where the format is recognised.
    standing_advice: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def trainers(cls) -> Mapping[str, str]:
        """The names that it may give an attempt in place of its own, each with a line about it."""
        return {}
