"""FlagAI's trainers. Their `iteration` counts micro-batches."""

import re
from dataclasses import dataclass

from parsers.plugin import (
    NUMBER,
    Declared,
    Format,
    Level,
    Line,
    Recorder,
    Table,
    Values,
    rule,
)

KEYS = Table(
    {
        "elapsed time per iteration": "step_time_s",
        "learning rate": "lr",
        "loss scale": "loss_scale",
        "grad norm": "grad_norm",
        "gradient_accumulation": None,
    }
)


@dataclass
class FlagAI(Format):
    name = "flagai"
    about = "FlagAI's Trainer and EnvTrainer, under DeepSpeed, BMTrain or plain PyTorch"
    level = Level.TRAINER
    counts_micro_batches = True
    declared_rules = (Declared("launch", "not_call_launch: "),)

    skipped_nan: bool = False

    @rule(
        "iteration",
        r"iteration +(?P<step>\d{1,12})/ *(?P<_total>\d{1,12}) \|(?=.{0,120}\| loss (?i:[\d-]|nan|inf))"
        r"(?P<cells>[^\[]*)",
        cells=KEYS,
    )
    def step(self, log: Recorder, line: Line, values: Values) -> None:
        for unmeasured in ("loss_scale", "grad_norm"):
            if values.get(unmeasured) == 0:
                del values[unmeasured]
        # A skipped NaN batch still counts in the mean, which then is no measurement.
        hidden_nan = self.skipped_nan and values.get("loss") == 0
        if self.skipped_nan and "loss" in values:
            values["diluted_loss"] = values.pop("loss")
            values.pop("perplexity", None)
        self.skipped_nan = False
        if log.step(line, values["step"], values, hidden_nan=hidden_nan):
            log.configure({"total_steps": values["_total"]})

    @rule("Found NaN loss")
    def nan(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        self.skipped_nan = True
        log.event("nan", line)

    @rule(
        "validation ", rf"validation (loss|perplexity) at [^|]{{1,60}}\| ({NUMBER})(?:[, ]{{1,4}}accuracy ({NUMBER}))?"
    )
    def validation(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        values = {"eval_loss" if match[1] == "loss" else "eval/perplexity": float(match[2])}
        log.evaluate(line, values | ({"eval/accuracy": float(match[3])} if match[3] else {}))

    @rule("is saving checkpoint at", r"is saving checkpoint at iteration +(\d{1,12}) to (\S+)")
    def saving(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        log.saving(line, int(match[1]), match[2].rsplit("/", 2)[0])
