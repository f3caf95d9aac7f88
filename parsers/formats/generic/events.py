"""One vocabulary for a script's saves, resumes and end."""

import re

SAVE_NEEDLES = ("sav", "writing", "global_step_folder", "保存")
SAVE = (
    r"(?i)(?:\b(?P<begins>saving|writing)|\bsaved?)\b.{0,40}?\b(?:checkpoints?|ckpt|model|state)(?![a-z=])"
    r"|\b(?:checkpoint|ckpt|model|state|modules)\b.{0,40}?\bsaved\b|local_global_step_folder: "
    r"|保存.{0,10}(?:模型|检查点)"
)
LOAD_NEEDLES = ("resum", "restor", "load", "Setting global step", "跳过前")
LOAD = (
    r"(?i)(?P<resumes>\bresum(?:ing|ed|e)\b(?: \w+){0,2} (?:from|at|epoch)\b|\brestor(?:ing|ed) (?:\w+ ){0,3}from\b"
    r"|\btrain state reloaded|Setting global step to|跳过前\d+个step)"
    r"|\bload(?:ing|ed) (?:the )?(?:checkpoint|weights)\b(?! shards)"
)
FINISH_NEEDLES = ("training", "Final ", "Max number", "total average", "训练完成", "训练结束")
FINISH = (
    r"(?i)^(?!.{0,300}\bepoch \d).{0,200}?(?:training (?:is |has |has been )?(?:completed?|finished|done|over|ended)\b"
    r"|\b(?:done|finished|completed|end of) training\b|Final (?:validation metrics:|evaluation \|)"
    r"|Max number of steps has been reached|total average iteration time|训练(?:完成|结束))"
)
_STEP = re.compile(
    r"(?i)(?:step|iter(?:ation)?|checkpoint|ckpt)[ _:=-]{1,2}(?:to )?(\d{1,12})(?!\d)|(\d{1,12}) iterations"
)
_PATH = re.compile(r"""(?:\b(?:to|in|at|from)|:) ['"]?([\w.~-]{0,100}/[^\s'",]{1,500})""")


def checkpoint_in(text: str) -> tuple[int | None, str | None]:
    """The step that a line names, and the folder that holds the checkpoint."""
    step, path = _STEP.search(text), _PATH.search(text)
    folder = path[1].rstrip("/.").rpartition("/")[0] if path else ""
    return int(step[1] or step[2]) if step else None, folder or None
