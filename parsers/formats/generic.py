"""A script's own lines: anything that names a step or an epoch, and a loss."""

import math
import re
from dataclasses import dataclass

from parsers.plugin import (
    EPOCH,
    EPOCH_AS_STEP,
    ITEM,
    STEP,
    TOTAL,
    BarCounter,
    EpochCounter,
    Field,
    Level,
    Line,
    Recorder,
    Role,
    Slot,
    Table,
    Values,
    flatten,
    frame_slots,
    json_object,
    rule,
)


def _names(field: str | Field, keys: str) -> dict[str, str | Field]:
    return dict.fromkeys(keys.split(", "), field)


# Keys are compared with `_`, `-` and `/` read as spaces.
KEYS = {
    **_names(STEP, "step, steps, global step, train step, iter, iters, iteration, it, update, num updates"),
    **_names(Field("_batch", of="_batches"), "batch, batch idx"),
    **_names(EPOCH, "epoch, ep"),
    **_names("loss", "loss, train loss, training loss, loss train, train loss step, step loss"),
    **_names("_other_loss", "total loss, lm loss, avg loss, average loss, mean loss, running loss"),
    **_names("eval_loss", "val loss, valid loss, validation loss, eval loss, dev loss, loss val"),
    **_names("test_loss", "test loss"),
    **_names("lr", "lr, learning rate"),
    **_names("grad_norm", "grad norm, gradnorm, gnorm"),
    **_names("loss_scale", "loss scale"),
    **_names("step_time_s", "step time, step time s, iter time, time step, time iter, s it, s step, sec step, dt"),
    **_names("step_time_s", "per step time, time per step"),
    **_names(Field("step_time_s", 1e-3), "ms step, ms batch, ms it, ms iter, step time ms"),
    **_names("samples_per_s", "samples s, samples sec, samples per s, samples per sec, samples per second"),
    **_names("tokens_per_s", "tokens s, tokens sec, tok s, tok sec, tokens per s, tokens per sec, tokens per second"),
    **_names(STEP, "步数, 迭代"),
    "轮次": EPOCH,
    "损失": "loss",
    "训练损失": "loss",
    "验证损失": "eval_loss",
    "学习率": "lr",
    **_names("_unix_time", "timestamp"),
    **_names(Field("_rank", steady=True), "rank"),
}
# The end of a logger's heading, which runs on into the first key: `__main__ - INFO - step`.
_HEADING = re.compile(r"^(?:.* )?(?:-+|>+|INFO|DEBUG|\S+\.py|__\w+|\([\d/]+\)) ")
# Words that may stand before a key without changing its meaning.
_LEADS = re.compile(
    r"^(?:(?:[A-Z]{4,8}|>+|-+|=+|#+|\*+|(?i:at|train|training|current|validate|validation|eval|val|test)) )+"
)
_NOT_A_STEP = re.compile(
    r"""(?:Warning|Error|Exception)\b|\bWARN|\bERROR\b|File "|\.{4}| --[a-z]|(?:Namespace|Config|Arguments)\("""
    r"|^ {4,}\S+ = |^ +\{\x22|(?i:\b(?:best|sav(?:ed|ing)|load(?:ed|ing)|resum\w+)\b(?=.*loss))"
    r"|[\w']_(?:steps|interval|epochs)['\"]?[=:]"
    r"|\btrainhub: "  # a sidecar's status lines land in the job's own log under sbatch
)
_PHASE = re.compile(r"(?i)(?<![\w./-])(?:(train)\w{0,5}|(val|valid\w{0,6}|eval\w{0,7}|dev)|(test)\w{0,3})(?![\w./-])")
_BRACKETED = re.compile(r"[\[(|] {0,9}(\d{1,12})/ {0,9}(\d{1,12})(?:[\])]| batches)")
_CHINESE_STEP = re.compile(r"第 ?(\d{1,12}) ?步")
_GARBLED = re.compile(r"(?i)\b(?:step|iter\w{0,5})[ =:]+\d.{0,80}\bloss[=:]")
_EPOCH_LABEL = re.compile(r"(?i)epoch\W{0,3}(\d{1,9})(/)?")
_DICT = re.compile(r"""^[^{]*+\{['"].*?(?i:loss)""")


class _Loose(Table):
    def _field(self, key: str, unit: str | None) -> Field | None:
        return super()._field("step time" if (key, unit) == ("time", "ms") else _HEADING.sub("", key), unit)

    def lookup(self, key: str) -> Field | None:
        for spelling in (key, _LEADS.sub("", key)):
            if (plain := " ".join(re.split(r"[\s_/-]+", spelling.lower())).strip("( ")) in self.keys:
                return self.keys[plain]
        raise KeyError(key)


CELLS, ITEMS = _Loose(KEYS), _Loose(KEYS, shape=ITEM)


def _line_slots(line: Line, match: re.Match[str]) -> list[Slot]:
    text = line.text
    if _NOT_A_STEP.search(text):
        return []
    if _DICT.search(text):
        return ITEMS.slots(text) if text.count("{") == text.count("}") == 1 else []
    slots, taken_end = [], -1
    for slot in CELLS.slots(text):
        # In `412 ms/step 5000 tok/s`, a rate is the unit of the number before it.
        key, before = text[slice(*slot.key)], text[max(slot.key[0] - 2, 0) : slot.key[0]]
        if not ("/" in key and before[:1].isdecimal() and slot.key[0] - 1 > taken_end and text[slot.key[1]] == " "):
            slots.append(slot)
            taken_end = slot.end
    if not any(slot.field.name in ("step", "_batch") for slot in slots):
        taken = {slot.start for slot in slots}
        if count := next((found for found in _BRACKETED.finditer(text) if found.start(1) not in taken), None):
            slots += [Slot(STEP, *count.span(1)), Slot(TOTAL, *count.span(2))]
        elif count := _CHINESE_STEP.search(text):
            slots.append(Slot(STEP, *count.span(1)))
    loss = next((slot for slot in slots if slot.field.name in ("loss", "_other_loss")), None)
    if loss and (phases := _PHASE.findall(text, 0, loss.start)) and not phases[-1][0]:
        slots[slots.index(loss)] = loss._replace(field=Field("eval_loss" if phases[-1][1] else "test_loss"))
    return slots


def _bar_slots(line: Line, match: re.Match[str]) -> list[Slot]:
    assert line.frame is not None
    slots = frame_slots(line.frame, CELLS)
    own = Field("_own_step")
    return slots[:1] + [slot._replace(field=own) if slot.field.name == "step" else slot for slot in slots[1:]]


@dataclass
class Generic(EpochCounter, BarCounter):
    name = "generic"
    about = "A script's own lines, JSON lines or bar: `step=10 loss=2.3 lr=1e-4`, `Epoch 3 - train loss: 1.2`"
    level = Level.SCRIPT
    every_rank = True

    total: float | None = None
    rank: float | None = None  # where lines name their rank, the first one seen is followed
    headed: int | None = None  # the epoch that a line of its own announced

    @rule(("loss", "损失"), "^", cells=_line_slots, role=Role.STEP, fallback=True)
    def line(self, log: Recorder, line: Line, values: Values) -> None:
        if line.text.startswith('{"') and line.text.count("{") > 1:
            nested = dict(flatten(json_object(line.text) or {}))
            values |= ITEMS.rename({key.removeprefix("metrics/"): value for key, value in nested.items()})
        self.rank = values.get("_rank") if self.rank is None and "loss" in values else self.rank
        if self.rank is not None and values.get("_rank", self.rank) != self.rank:
            return
        if "_other_loss" in values:
            values["other_loss" if "loss" in values else "loss"] = values["_other_loss"]
        if 1e9 < values.get("_unix_time", 0) < 1e10 and "timestamp" not in values:
            values["timestamp"] = round(values["_unix_time"] * 1e6)
            log.configure({"timezone": "UTC"})
        count, total = values.get("step", values.get("_batch")), values.get("_total", values.get("_batches"))
        if count is not None and not 0 <= count < 1e15:
            return
        if "loss" in values and count is not None:
            if count == int(count):
                self._step(log, line, int(count), total, values)
        elif "loss" in values and "epoch" in values:
            self._epoch(log, line, values)
        elif "eval_loss" in values or "test_loss" in values:
            self._validation(log, line, count, total, values)
        elif count is not None and log.numbered_by == self.name and _GARBLED.search(line.text):
            log.unreadable(line)

    def _step(self, log: Recorder, line: Line, count: int, total: float | None, values: Values) -> None:
        epoch = values["epoch"] // 1 if "epoch" in values else self.headed
        self.total, length, row = total, int(total) if total else None, log.row
        step = self.running(count, epoch, length, log.hints.get("first epoch") if length else None)
        if length and self.base and epoch is not None and math.isfinite(epoch):  # for the attempts to come
            log.hints.setdefault("first epoch", int(epoch) - self.base // length)
        # nanoGPT prints an estimate of the training loss beside the validation loss, and then the step's own.
        own = row.get("step") == step and "eval_loss" in row and "step_time_s" in values.keys() - row.keys()
        if self.report(log, line, step, values):
            if own:
                log.attach(line, {"loss": values["loss"]}, replace=True)
            if epoch is None:
                log.configure({"total_steps": total})

    @rule("epoch", r"^[\W_]{0,80}+(?i:epoch) (\d{1,9})(?: ?/ ?\d{1,9})?[\W_]{0,80}+$", fallback=True)
    def heading(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        self.headed = int(match[1])

    @rule("resum", r"\b[Rr]esum(?:ing|ed) (?:training )?from", fallback=True, secondary=True)
    def resumed(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        log.loaded(line, None)

    def _epoch(self, log: Recorder, line: Line, values: Values) -> None:
        if log.step(line, values["epoch"], values, level=Level.EPOCHS):
            log.estimate("step", EPOCH_AS_STEP)
        elif log.numbering_level < Level.TRAINER:
            values["epoch_mean_loss"] = values["loss"]
            log.attach(line, {name: values[name] for name in ("epoch_mean_loss", "eval_loss") if name in values})

    def _validation(self, log: Recorder, line: Line, count: float | None, total: float | None, values: Values) -> None:
        losses: Values = {name: values[name] for name in ("eval_loss", "test_loss") if name in values}
        if count is None:
            log.evaluate(line, losses)
        # A count below the training step, or out of another total, is of validation batches.
        elif total in (None, self.total) and self.base + count >= (log.last_step or 0):
            log.evaluate(line, losses, self.base + count)

    # Lightning's bar, which names its logger's version.
    @rule("v_num=", r"^(?:Epoch|Step).*v_num=", on="frame", cells=_bar_slots, looseness=1)
    @rule(
        "",
        r"^(?![^%=]{0,80}?(?<![a-zA-Z])(?i:val|eval|test|sanity))",
        on="frame",
        cells=_bar_slots,
        fallback=True,
    )
    def bar(self, log: Recorder, line: Line, values: Values) -> bool:
        assert line.frame is not None
        label = _EPOCH_LABEL.search(line.frame.label)
        values.pop("eval_loss", None)  # repeated on every frame, long after its step
        epoch, first = int(label[1]) if label else None, 0
        if label and "loss" in values:
            first = log.hints.setdefault("first epoch of a bar", int(bool(label[2]) or epoch == 1))
        self.read_bar(log, line, values, epoch, first)
        return True
