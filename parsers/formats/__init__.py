"""The built-in formats. A family's classes share its name; the first of them describes it."""

from parsers.engine.rules import Format
from parsers.formats.colossalai import ColossalAI
from parsers.formats.cpm import CPM
from parsers.formats.deepspeed import DeepSpeed
from parsers.formats.deepspeed_chat import DeepSpeedChat
from parsers.formats.flagai import FlagAI
from parsers.formats.generic import Generic
from parsers.formats.huggingface import Trainer
from parsers.formats.huggingface_files import NumberedDicts, SwiftMegatron
from parsers.formats.megatron import Megatron
from parsers.formats.nemo import NeMo

BUILT_IN: tuple[type[Format], ...] = (
    Megatron,
    NeMo,
    SwiftMegatron,
    DeepSpeed,
    DeepSpeedChat,
    Trainer,
    NumberedDicts,
    FlagAI,
    ColossalAI,
    CPM,
    Generic,
)
