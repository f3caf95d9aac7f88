"""The nested config dumps of Megatron Bridge and NeMo.

Each value is kept under its dotted path, but those that analysis needs get the names of Megatron's arguments.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from parsers.plugin import Format, Level, Line, Recorder, json_object, literal, rule

_SPLITS = ("tensor_model_parallel_size", "pipeline_model_parallel_size", "context_parallel_size")
# Path -> name. Where two paths give one name, the later stands.
_JOB = {
    **{f"model.{name}": name for name in (*_SPLITS, "expert_model_parallel_size", "expert_tensor_parallel_size")},
    "model.virtual_pipeline_model_parallel_size": "virtual_pipeline_model_parallel_size",
    "comm_overlap.data_parallel_size": "data_parallel_size",
    "model.micro_batch_size": "micro_batch_size",
    "train.micro_batch_size": "micro_batch_size",
    "model.global_batch_size": "global_batch_size",
    "train.global_batch_size": "global_batch_size",
    "trainer.max_steps": "total_steps",
    "train.train_iters": "total_steps",
    "model.encoder_seq_length": "seq_length",
    "model.seq_length": "seq_length",
    "model.data.seq_length": "seq_length",
    "dataset.sequence_length": "seq_length",
    "dataset.seq_length": "seq_length",
    "model.optim.lr": "lr",
    "optimizer.lr": "lr",
    "logger.log_interval": "log_interval",
}
_SHAPE = {
    f"model.{name}": name
    for name in (
        *("num_layers", "hidden_size", "ffn_hidden_size", "num_attention_heads", "num_query_groups", "kv_channels"),
        *("moe_router_topk", "moe_ffn_hidden_size", "moe_shared_expert_intermediate_size", "moe_layer_freq"),
        *("vocab_size", "multi_latent_attention", "mtp_num_layers", "experimental_attention_variant"),
        "hybrid_override_pattern",
    )
} | {"model.num_moe_experts": "num_experts", "model.override_vocab_size": "vocab_size"}
# With any of these, the shape does not give the FLOPs, so it stays under its paths.
_OTHER_WORK = (
    "peft._target_",
    "model.peft.peft_scheme",
    "model.is_hybrid_model",
    "model.hybrid_layer_pattern",
    "model.heterogeneous_block_specs",
)

_ENTRY = re.compile(r"( *)(?:([A-Za-z_][\w-]{0,80}):(?: +(.*?))?|- (.*?))(?:  \(Mcore default: .*)? *")
_SECTION = re.compile(r"\[(\w{1,40})\](?::| Non-default values \(vs Mcore (\w{1,80})\):) *")
_REFERENCE = re.compile(r"\$\{(\.?)([\w.]{1,200})\}")
_MOST_STRAYS, _MOST_ITEMS, _DEEPEST = 20, 200, 8


class Parent(NamedTuple):
    indent: int
    key: str


@dataclass
class Dump:
    speaker: str
    indent: int  # of the keys at the top
    parents: list[Parent] = field(default_factory=list)
    items: list[float] | None = None  # of the list that is being read, while it holds only numbers
    strays: int = 0  # lines since the last entry


@dataclass
class ConfigDumps(Format):
    name = "megatron"
    level = Level.TRAINER

    dump: Dump | None = None
    replicas: int = 0  # ranks in the largest Gloo group
    has_groups: bool = False

    @rule("ConfigContainer", r"^_target_: megatron\.bridge\.[\w.]{1,80}ConfigContainer *$")
    def bridge_yaml(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        log.launch(line, "config dump")
        self._open(line, 0)

    @rule("Configuration Summary (Non-Default Values vs Megatron Core)")
    def bridge_summary(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        log.configure(dict.fromkeys(_SPLITS, 1))  # it leaves out what has Megatron's default
        self._open(line, 0)

    @rule("* Experiment configuration *", r"^    \*{5,20} Experiment configuration \*{5,20} *$")
    def nemo_yaml(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        log.launch(line, "config dump")
        self._open(line, 4)

    @rule(" - PARAMETER cfg/", r"DLL [\d :.-]{19,26} - PARAMETER (cfg/.*)")
    def nemo_parameters(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        """DLLogger's copy of the model's section, with its references resolved."""
        cells = (cell.partition(" : ") for cell in match[1].split("  "))
        self._take_parameters(log, {key: literal(value) for key, _, value in cells})

    @rule('"step": "PARAMETER"', r'^DLLL (\{.*"cfg/.*)')
    def nemo_parameter_record(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        if isinstance(data := (json_object(match[1]) or {}).get("data"), dict):
            self._take_parameters(log, {key: literal(str(value)) for key, value in data.items()})

    @rule("Padded vocab_size: ", r"Padded vocab_size: (\d{1,9}), original")
    def nemo_vocabulary(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        if not log.config.get("vocab_size"):  # `override_vocab_size` beats the tokenizer's
            log.configure({"padded_vocab_size": int(match[1])})

    @rule("distributed processes registered", r"All distributed processes registered\. Starting with (\d{1,9}) proc")
    def lightning_world(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        log.configure({"world_size": int(match[1])})

    # Ranks tear these lines, so only whole ones count.
    @rule("[Gloo] Rank ", r"^\[Gloo\] Rank \d+ is connected to (\d{1,9}) peer ranks\. Expected [a-z ]+ : (\d{1,9}) *$")
    def gloo_group(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        if match[1] == match[2] and not self.has_groups:
            self.replicas = max(self.replicas, int(match[1]) + 1)

    @rule("> initialized tensor model parallel with size")
    def groups_made(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        self.has_groups = True
        self._count_gpus(log)

    def _take_parameters(self, log: Recorder, values: Mapping[str, Any]) -> None:
        paths = (key for key in values if re.fullmatch(r"cfg/[\w/]{1,200}", key))
        log.configure({"model" + key.removeprefix("cfg").replace("/", "."): values[key] for key in paths})
        self._rename(log)

    def _open(self, line: Line, indent: int) -> None:
        self.dump, self.listening = Dump(line.speaker, indent), True

    def overhear(self, log: Recorder, line: Line) -> bool:
        """No line ends a dump, and other ranks may write into it, so every line is left to the rules too."""
        dump = self.dump
        assert dump is not None
        if line.speaker == dump.speaker and _read(log, dump, line.text):
            dump.strays = 0
            return False
        self.close(log)
        dump.strays += 1
        if dump.strays > _MOST_STRAYS * (1 if line.speaker == dump.speaker else 500) or log.row:
            self.dump, self.listening = None, False
        return False

    def close(self, log: Recorder) -> None:
        if self.dump and not self.dump.strays:
            self._rename(log)

    def _rename(self, log: Recorder) -> None:
        config = log.config
        shape = {path: _resolved(config, path) for path in _SHAPE if path in config}
        is_countable = not any(map(config.get, _OTHER_WORK)) and not any(map(_is_reference, shape.values()))
        found = {path: _resolved(config, path) for path in _JOB if path in config} | (shape if is_countable else {})
        names = _JOB | _SHAPE
        for path, value in found.items():
            if not _is_reference(value):
                log.unset(path)
                log.configure({names[path]: value})
        if not is_countable:
            log.unset("num_layers")  # from the part of the dump that came before another rank's line
        elif "num_layers" in config:
            is_gated = config.get("model.gated_linear_unit") or str(config.get("model.activation")).endswith("glu")
            is_grouped = config.get("num_query_groups") not in (None, config.get("num_attention_heads"))
            log.configure({"swiglu": bool(is_gated), "group_query_attention": is_grouped})
        self._count_gpus(log)

    def _count_gpus(self, log: Recorder) -> None:
        if world_size := _world_size(log.config, self.replicas * self.has_groups):
            log.configure({"world_size": world_size}, weak=True)


def _read(log: Recorder, dump: Dump, text: str) -> bool:
    """False for a line that is no part of the dump."""
    if section := _SECTION.fullmatch(text):
        dump.parents = [Parent(0, section[1])]
        log.configure({"model.multi_latent_attention": True} if section[2] == "MLATransformerConfig" else {})
        return True
    entry = _ENTRY.fullmatch(text) if len(text) < 2000 else None
    if not entry or len(entry[1]) < dump.indent:
        return False
    indent, key, value, item = len(entry[1]), *entry.group(2, 3, 4)
    if key is None:
        if dump.items is not None and type(number := literal(item)) in (int, float) and len(dump.items) < _MOST_ITEMS:
            dump.items.append(number)
            log.configure({_path(dump.parents): str(dump.items)})
        elif dump.items is not None:
            dump.items = None
            log.unset(_path(dump.parents))
        return True
    parents = [parent for parent in dump.parents if parent.indent < indent]
    # `Error: ...` has the looks of an entry, so after other lines only a section's can be told apart.
    if not parents and (indent > dump.indent or not key[0].islower() or (value and dump.strays and dump.parents)):
        return False
    dump.parents, dump.items = [*parents, Parent(indent, key)][:_DEEPEST], None if value else []
    if value and key not in ("_call_", "_partial_"):
        log.configure({_path(dump.parents): literal(value)})
    return True


def _path(parents: list[Parent]) -> str:
    return ".".join(parent.key for parent in parents).replace("model.transformer.", "model.", 1)


def _is_reference(value: object) -> bool:
    return isinstance(value, str) and "${" in value


def _resolved(config: Mapping[str, Any], path: str) -> Any:
    """NeMo prints `${model.encoder_seq_length}` and `${.hidden_size}` as they were written."""
    reference = _REFERENCE.fullmatch(str(config[path]))
    if not reference:
        return config[path]
    target = f"{path.rpartition('.')[0]}.{reference[2]}" if reference[1] else reference[2]
    return config.get(target, config.get((_JOB | _SHAPE).get(target, target), config[path]))


def _world_size(config: Mapping[str, Any], replicas: int) -> int | None:
    """Neither dump states it. `replicas` counts the ranks of the largest Gloo group, or is 0."""

    def size(key: str) -> int:
        return value if type(value := config.get(key)) is int and value > 0 else 0

    if "trainer.devices" in config:
        return size("trainer.devices") * size("trainer.num_nodes")
    tensor, pipeline, context = map(size, _SPLITS)
    if "rng.seed" not in config or config.get("model.gtp_weight_remat_size", 1) != 1:  # not Bridge's, or a fourth axis
        return None
    if size("data_parallel_size"):
        return tensor * pipeline * context * size("data_parallel_size")
    # The largest group spans the data and context axes, unless the experts are split less than the other layers.
    experts = (size("expert_tensor_parallel_size") or tensor) * (size("expert_model_parallel_size") or 1)
    spans_them = context and replicas % context == 0 and experts >= tensor
    is_nccl = config.get("dist.distributed_backend", "nccl") == "nccl"  # else Gloo has a group of all ranks too
    return tensor * pipeline * replicas if spans_them and is_nccl else None
