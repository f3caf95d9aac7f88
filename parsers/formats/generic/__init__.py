"""The general reader: any line, block or bar that names a loss and a step or an epoch."""

from parsers.formats.generic.reader import Generic
from parsers.formats.generic.slime import Rollouts

__all__ = ["Generic", "Rollouts"]
