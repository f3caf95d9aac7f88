"""All that a format may use. The built-in formats use nothing else."""

from parsers.plugin import *  # noqa: F403
from parsers.plugin import __all__ as __all__
