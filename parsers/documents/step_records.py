"""A JSON file that is one array of step records, such as a dump of the Trainer's `log_history`.

Data sets and predictions are arrays too. The first bytes tell them apart, so that none is read for it.
"""

import json
import re
from itertools import pairwise

from parsers.formats.generic.line import read_line
from parsers.formats.huggingface.dicts import DICT_KEYS
from parsers.formats.huggingface.records import NumberedRecords, with_policy_loss
from parsers.model.schema import Values
from parsers.plugin import Level
from parsers.text.cells import read
from parsers.text.decoding import to_text

_FLAT = r'\{(?:"[^"\\\n]*+"|[^\[\]{}"\'])*+\}'
# It ends with the array, or wherever the first bytes do.
_ARRAY = re.compile(rf"\ufeff?\s*\[(?P<records>(?:\s*{_FLAT}\s*,?)++)\s*(?:(?P<end>\])\s*|\{{[^\[\]{{}}]*)?")
_LONG_TEXT = re.compile(r':\s*"[^"]{41}')
_WORDS = re.compile(r':\s*"(?![-\d]|(?i:nan|inf))')
_ENOUGH = 10  # records


class OwnRecords(NumberedRecords):
    """Those that a script has made up itself."""

    name = "generic"
    level = Level.SCRIPT
    standing_advice = {}  # noqa: RUF012


def is_trainers(record: Values) -> bool:
    return {"step", "epoch"} <= record.keys() and bool(record.keys() & {"loss", "loss/policy_avg", "eval_runtime"})


def by_words(record: Values) -> Values:
    """With its keys read as a JSON line's are. In the Trainer's summary, `train_loss` is no step's."""
    if "train_runtime" in record:
        return record
    text = json.dumps(record, ensure_ascii=False)
    return read(text, read_line(text).slots)


def opens_history(head: bytes, path: str) -> bool:
    """Whether flat records begin the file, each with a step, and those with a training loss at rising ones."""
    array = path.lower().endswith(".json") and _ARRAY.fullmatch(to_text(head))
    if not array:
        return False
    texts = re.findall(_FLAT, array["records"])
    records = [by_words(with_policy_loss(DICT_KEYS.read(text))) for text in texts[:_ENOUGH]]
    if (array["end"] and len(records) < 2) or not all(map(_is_step_record, texts, records)):
        return False
    steps = [record["step"] for record in records if "loss" in record]
    return bool(steps) and all(earlier < later for earlier, later in pairwise(steps))


def _is_step_record(text: str, record: Values) -> bool:
    """A prediction may have a step and a loss, but comes with words, and with nothing of the optimizer's."""
    may_have_words = bool(record.keys() & {"lr", "grad_norm", "eval_loss", "train_runtime"})
    return "step" in record and not _LONG_TEXT.search(text) and (may_have_words or not _WORDS.search(text))
