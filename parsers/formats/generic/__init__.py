"""The general reader: any line, block or bar that names a loss and a step or an epoch."""

from parsers.formats.generic.reader import Generic
from parsers.formats.generic.slime import Rollouts
from parsers.formats.generic.verl import VerlConfig

__all__ = ["Generic", "Rollouts", "VerlConfig"]
