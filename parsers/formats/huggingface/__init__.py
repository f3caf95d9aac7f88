"""The Hugging Face Trainer, and the trainers that are built on it."""

from parsers.formats.huggingface.console import Trainer
from parsers.formats.huggingface.records import NumberedDicts, SwiftMegatron

__all__ = ["NumberedDicts", "SwiftMegatron", "Trainer"]
