"""Which lines of a log tell of an error: those that say so, and those that the run's failure events cite."""

import re

from hub.store.reader import Run

_FAILURES = ("nan", "oom", "cuda_error", "nccl_error", "exception", "killed")
_WORDS = "error|exception|fatal|killed|aborted|nan"
_PHRASES = (
    r"traceback \(most recent call last\)|keyboardinterrupt|segmentation fault|core dumped|out of memory|oom[-_]kill"
    r"|cancelled at|nan iterations: +[1-9]|错误|报错"
)
# In RE2's syntax. It fits all that `says_error` does, and passes over the count of NaNs on each of Megatron's steps.
HINT = rf"(?i){_PHRASES}|(?:^|[^_])(?:error|exception|fatal|killed|aborted)\b|\bnan(?:$|[^\w ]| (?:$|[^i]|i[^t]))"
_ERROR = re.compile(
    rf"""(?i:{_PHRASES.replace(" ", "[ ]")})
       | [A-Za-z](?:Error|Exception)(?::|$)
       | (?<![\w/-])(?<!\w\.)(?i:{_WORDS})(?![\w/-]|\.\w)
    """,
    re.VERBOSE | re.ASCII,
)
_HARMLESS = re.compile(
    rf"""\b(?:{_WORDS})['"]?\ ?(?:[:=]|\.{{3,}})\ *['"]?                    # the name of a setting or a metric
            (?:none|null|false|true|[-+]?\d[\d.e+-]*+%?|['"]{{2}})['"]?(?:$|[,;|)}}]|\ [|\[]|\ +[\w/]+[:=])
       | \b(?:{_WORDS})\ \.{{3,}}\ .*
       | (?:level|verbosity|debug|mode|action|policy)\w{{0,20}}['"]?\ ?(?:[:=]|\.{{3,}})\ *['"]?
            (?:error|fatal)\b(?!.*msg=)
       | '\w{{1,40}}':\ 'error'[,}}]{{0,9}}$ | \.\w{{1,40}}=error\b         # pprint's and Hydra's settings
       | --[\w-]{{1,40}}[ =](?:error|fatal)\b
       | \bnan\ it(?!erations:\ +[1-9])\w*
       | \b(?:no|0|without|raise\ an|squared?|absolute|standard|relative)\ (?:error|exception|nan)\b
       | \berror\ (?:rate|handling|feedback)\b
       | \bexcept\ [\w., ()]{{1,200}}:
    """,
    re.VERBOSE | re.ASCII | re.IGNORECASE,
)


def says_error(text: str) -> bool:
    return bool(_ERROR.search(text) and _ERROR.search(_HARMLESS.sub(" ", text)))


def failure_offsets(run: Run) -> dict[int, list[int]]:
    """By source, in order."""
    events = run.events().select(["kind", "source", "offset"]).to_pylist()
    places = {(event["source"], event["offset"]) for event in events if event["kind"] in _FAILURES}
    for source in run.manifest.sources:
        places |= {(source.id, clue.offset) for record in source.attempts for clue in record.end.clues}
    offsets: dict[int, list[int]] = {}
    for source_id, offset in sorted(places):
        offsets.setdefault(source_id, []).append(offset)
    return offsets
