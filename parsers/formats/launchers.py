"""What launchers, job scripts and common libraries print, whichever trainer they start."""

import re
from dataclasses import dataclass

from parsers.plugin import (
    Declared,
    Format,
    Line,
    Recorder,
    from_command,
    rule,
)

_LAUNCHERS = r"torchrun|deepspeed|accelerate launch|colossalai run|python[\d.]{0,5}"
# Flags that mean the same as one of our canonical settings.
_MEANS = {"train_iters": "total_steps", "max_steps": "total_steps", "seq_len": "seq_length"}
_GPUS = (
    r"\b(?:NVIDIA|Tesla|AMD Instinct|Ascend) ?(?:GeForce )?"
    r"((?:RTX |G?[A-Z]|MI)?\d{2,4}[A-Z]?(?:[ -](?:PCI[Ee]|NVL|SXM))?)"
)
_PEFT_SIZES = r"trainable params: (?P<trainable_parameters>[\d,]{1,20}) \|\| all params: (?P<parameters>[\d,]{1,20})"


@dataclass
class Launchers(Format):
    declared_rules = (Declared("settings", _PEFT_SIZES),)

    @rule(
        ("torchrun", "deepspeed", "accelerate launch", "colossalai run", "python"),
        rf"(?:^\+{{0,3}} ?|cmd = |[$#\]] )(?:[A-Z_]{{1,40}}=\S{{0,200}} ){{0,20}}(?:srun |nohup )?(?:/\S{{0,200}}/)?"
        rf"(?:{_LAUNCHERS}) +(?=-|\S{{1,200}}\.py )(?=.{{0,4000}}?\.py\b)(?P<flags>.*)",
    )
    def command(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        config = from_command(match["flags"])
        if not config:
            return
        if re.match(
            r"torchrun|deepspeed|accelerate|colossalai|.{0,200}(?:distributed|launcher)\.", match[0].lstrip("+ ")
        ):
            log.launch(line, "command")
        elif log.last_step is not None:
            return
        config |= {ours: config[theirs] for theirs, ours in _MEANS.items() if theirs in config}
        nodes, each = config.get("nnodes", config.get("num_nodes", 1)), config.get("nproc_per_node")
        if isinstance(nodes, int) and isinstance(each, int):
            config["world_size"] = nodes * each
        config.pop("world_info", None)
        log.configure(config, weak=True)

    @rule(("Setting OMP_NUM_THREADS environment variable", "***** Running training *****"))
    def banner(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        log.launch(line, match[0][:20])

    @rule(("NVIDIA", "Tesla", "AMD Instinct", "Ascend"), _GPUS)
    def gpu(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        log.configure({"gpu": match[1]}, weak=True)
