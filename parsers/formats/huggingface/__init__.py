"""The Hugging Face Trainer, and the trainers that are built on it."""

from parsers.formats.huggingface.banner import Banner
from parsers.formats.huggingface.console import Trainer
from parsers.formats.huggingface.records import NumberedDicts, PolicyUpdates, SwiftMegatron

__all__ = ["Banner", "NumberedDicts", "PolicyUpdates", "SwiftMegatron", "Trainer"]
