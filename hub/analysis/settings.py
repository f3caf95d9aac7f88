"""The settings that tell the runs of a sweep apart."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from hub.analysis.attempts import INCIDENTAL
from parsers.model.config import CANONICAL, literal
from parsers.model.records import Config

# What people sweep, the likeliest first, with the other names that frameworks and file names have for it.
SPELLINGS = {
    "lr": ("learning_rate",),
    "tp": ("tensor_model_parallel_size", "tensor_parallel_size", "tp_size"),
    "pp": ("pipeline_model_parallel_size", "pipeline_parallel_size", "pp_size"),
    "mbs": ("micro_batch_size", "train_micro_batch_size_per_gpu", "per_device_train_batch_size"),
    "gbs": ("global_batch_size", "train_batch_size"),
    "zero": ("zero_optimization_stage", "zero_stage"),
    "seed": (),
    "cp": ("context_parallel_size", "cp_size"),
    "ep": ("expert_model_parallel_size", "ep_size"),
    "dp": ("data_parallel_size", "dp_size"),
    "world_size": (),
    "seq_length": ("seq", "seqlen", "seq_len", "encoder_seq_length"),
    "total_steps": ("train_iters", "max_steps"),
}
_SHORT = {name: short for short, names in SPELLINGS.items() for name in (short, *names)}
# A log names these only when they are on.
_SWITCH = re.compile(
    r"(?:^|\.)(?:zero|zero_stage|zero_optimization_stage|fsdp|(?:use_)?lora(?:_r|_rank)?|gradient_checkpointing)$"
)
# A log mentions these if it happens to print the right line, so their absence says nothing.
_MENTIONED = re.compile(rf"(?:{'|'.join(CANONICAL)}|gbs|gpu|\w*parameters|\w+_version)$")
# These look incidental, but say what was trained, and on what.
_INPUT = re.compile(
    r"(?:lora|adapter)_rank$|(?:^|[_.])(?:model|data|dataset|tokenizer|config)\w*_(?:path|name|dir|id)$"
)
_IN_NAME = re.compile(r"(?<![a-z])([a-z]{2,})[-_=]?(\d{1,18}(?:\.\d+)?(?:e-?\d\d?)?)(?![a-z\d]|\.\d)", re.IGNORECASE)
_OUTPUT = re.compile(r"cache|save|out")
_PLACE = re.compile(r"(?:^|_)(?:dir|path|name|save|load)$")


def short_name(key: str) -> str:
    return _SHORT.get(key, key)


def setting(config: Config, key: str) -> Any:
    """The value under this name, or else under another name for the same thing."""
    short = short_name(key)
    return next((config[name] for name in (key, short, *SPELLINGS.get(short, ())) if name in config), None)


def in_names(names: Sequence[str]) -> dict[str, list[float | None]]:
    """Each word that most of the names follow with a number, such as `lr1e-4` or `seed_2`, if the numbers differ."""
    found = [{word.lower(): literal(number) for word, number in _IN_NAME.findall(name)} for name in names]
    values = {word: [own.get(word) for own in found] for word in dict.fromkeys(word for own in found for word in own)}
    return {
        word: each for word, each in values.items() if len({*each} - {None}) > 1 and 2 * each.count(None) < len(each)
    }


def identity(value: object) -> object:
    """Equal for 1 and 1.0, and fit to be a key of a dict."""
    return value if isinstance(value, str | int | float | None) and value == value else repr(value)


def column_names(configs: Sequence[Config]) -> dict[str, str]:
    """For each key of the configs, the one name of its setting; its own, if some run's two names disagree."""
    names = {key: key for config in configs for key in config}
    for short, others in SPELLINGS.items():
        keys = [key for key in (short, *others) if key in names]
        if all(len({identity(config[key]) for key in keys if key in config}) <= 1 for config in configs):
            names |= dict.fromkeys(keys, short)
    return names


def differing(configs: Sequence[Config], began: Sequence[bool]) -> dict[str, list[Any]]:
    """Each setting that differs, with each run's value. `began` tells which runs got as far as a step.

    Folders and names of outputs differ between any two runs, and count only if nothing else does.
    """
    one_sided = _one_sided(configs, began)
    found = {}
    for key in dict.fromkeys(key for config in configs for key in config):
        values = [config[key] for config in configs if key in config]
        if key in one_sided or (values.count(values[0]) < len(values) and len(set(map(identity, values))) > 1):
            found[key] = [config.get(key) for config in configs]
    meant = [key for key in found if not INCIDENTAL.search(key) or (_INPUT.search(key) and not _OUTPUT.search(key))]
    return {key: found[key] for key in meant or filter(_PLACE.search, found)}


def _one_sided(configs: Sequence[Config], began: Sequence[bool]) -> Collection[str]:
    """The settings that a run has, and that another would have printed if it had them.

    That holds for a switch, and for any setting if the other log has at least half of this one's.
    """
    kinds = {(frozenset(config), has_begun) for config, has_begun in zip(configs, began, strict=True) if config}
    stated = {frozenset(key for key, value in config.items() if value is not None) for config in configs}
    found: set[str] = set()
    for keys, has_begun in kinds:
        for mine in stated:
            lacking = mine - keys
            if has_begun and 2 * len(lacking) <= len(mine):
                found |= lacking
    switches = [key for key in frozenset().union(*stated) if _SWITCH.search(key)]
    return {key for key in found if not _MENTIONED.match(key) and key not in switches} | {
        key for key in switches if any(key not in keys for keys, _ in kinds) and any(c.get(key) for c in configs)
    }
