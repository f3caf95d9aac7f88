"""Lines that are converted in columns read exactly as they do one by one."""

import importlib.util
import itertools
import re
from datetime import timedelta

import pytest
from blocks import EDITS, cut, edited, parse_in_blocks
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, SAMPLES, START, case

from hub.ingest.format_choice import FormatChoice, rulebook
from parsers.engine.patterns import needles_of, words_with_digits

ACME = r"""
[[format]]
name = "acme"
pattern = 'fp16 tick (?P<step>\d+) xent (?P<loss>\S+) seen (?P<consumed_tokens>[\d,]+)'
metrics = 'queue: (?P<cells>.*)'
missing = { loss = -1 }
samples = [{ line = "fp16 tick 1 xent 2 seen 1,000\nqueue: depth=3", expect = { consumed_tokens = 1000, depth = 3 } }]
"""
RULES = rulebook(FormatChoice(documents=(("acme.toml", ACME),)))


def share_in_columns(data, places=()):
    """Checks that both paths read alike, and returns the share of rows that came in columns."""
    reading, in_columns = parse_in_blocks(cut(data, places), columnar=True, rules=RULES)
    assert reading == parse_in_blocks(cut(data, []), columnar=False, rules=RULES)[0]
    return in_columns / max(len(reading[0]), 1)


def lengthened(data):
    """For each step of a log, the log up to there and then that step's lines for forty more."""
    (rows, *_), _ = parse_in_blocks(cut(data, []), columnar=False)
    for row, following in itertools.pairwise(rows[:8]):
        lines, count = (
            data[row["offset"] : following["offset"]],
            re.compile(rb"(?<![\d.:\-e])%d(?![\d.:])" % row["step"]),
        )
        more = (count.sub(b"%d" % (row["step"] + 1000 + n), lines, count=1) for n in range(40))
        yield data[: following["offset"]] + b"".join(more)


STEADY_FIXTURES = """
    colossalai-llama-benchmark-summary cpm-9g-pretrain cpm-9g-sft-epoch-restart cpm-ant-tune-two-counters
    cpm-bee-finetune-eval cpm-bmtrain-example cpm-modelcenter-train-and-dev failure-disk-full megatron-2019-no-colons
    megatron-bigscience-seconds-srun megatron-glued-ranks megatron-mindspeed-fsdp2 megatron-moe-throughput
    megatron-ray-actor-prefix megatron-restart-repeats-steps megatron-timers-validation-and-test
    megatron-torchrun-tee-default torchtitan-validation-save-resume
""".split()


@pytest.mark.parametrize("name", STEADY_FIXTURES)
def test_columnar_equals_line_by_line(name):
    assert max(map(share_in_columns, lengthened(case(name).read_bytes()))) > 0.5


@pytest.mark.parametrize(
    "name", ["chatglm-lora", "colossalai-gpt2", "cpm-9g-pretrain", "llama3-8b-pretrain", "own-script"]
)
def test_columnar_equals_line_by_line_through_a_whole_job(name):
    assert share_in_columns((SAMPLES / f"{name}.log").read_bytes()) > 0.25


def stamp(seconds):
    return f"{START + timedelta(seconds=seconds):%Y-%m-%d %H:%M:%S,%f}"[:23]


def _steady_logs():
    spec = importlib.util.spec_from_file_location("workloads", ROOT / "benchmarks" / "workloads.py")
    workloads = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(workloads)
    timed = "".join(
        f"{line}time (ms) | forward: 1{n}.5 | mtp_{n % 2} loss: 3.{n}\n"
        for n, line in enumerate(workloads.megatron(120))
    )
    return {
        "megatron": "".join(workloads.megatron(120)),
        "megatron with timers, colour and a prefix": "".join(
            f"7: \x1b[1m{line}\x1b[0m\n" for line in timed.replace("mtp_1", "mtp_0").splitlines()
        ),
        "digits in keys": timed.replace("mtp_1", "mtp_0", 45).replace("mtp_1", "mtp_2"),
        "megatron among a script's chatter": "".join(
            f"{line}fetched batch {n}\n  waiting: {n % 3}\n" for n, line in enumerate(workloads.megatron(120))
        ),
        "cpm": "".join(workloads.cpm(120)),
        "trainer": "".join(workloads.trainer(120)),
        "colossalai": "".join(list(workloads.colossalai(5000))[:300]),
        "generic": "".join(f"epoch 1 step {n} loss {9 - n / 50:.2f} lr 1e-0{4 + n % 2}\n" for n in range(120)),
        "torchtitan": "".join(
            f"[titan] {stamp(n * 1.5)} - root - INFO - \x1b[31mstep: {n:2}  \x1b[32mloss: {9 - n / 50:8.5f}  memory: 38.45GiB(48.61%)  tps: 10,{n:03}\x1b[39m\n"
            for n in range(1, 121)
        ),
        "through logging, in whole seconds": "".join(
            f"{stamp(n * n / 6)[:19]} INFO step={n} loss={9 - n / 50:.2f}\n" for n in range(120)
        ),
        "a user's format": "".join(
            f"{stamp(n)} fp{32 if n == 70 else 16} tick {n} xent {-1.0 if n == 90 else 9 - n / 50:.2f} seen 1,{n:03}\n  queue: depth={n % 7}\n"
            for n in range(120)
        ),
        "noise": "".join(list(workloads.noise(40))[:2500]),
    }


STEADY = {name: text.encode() for name, text in _steady_logs().items()}


@pytest.mark.parametrize("name", sorted(STEADY.keys() - {"digits in keys"}))
def test_a_steady_log_is_mostly_read_in_columns(name):
    assert share_in_columns(STEADY[name]) > 0.5


@settings(max_examples=120)
@given(st.sampled_from(sorted(STEADY)), st.lists(EDITS, max_size=5), st.lists(st.integers(0, 5000), max_size=2))
def test_columnar_equals_line_by_line_whatever_interrupts_a_stretch(name, edits, places):
    data = edited(STEADY[name], edits)
    share_in_columns(data, places)


@pytest.mark.parametrize(
    ("pattern", "needles", "words"),
    [
        (r"step (?P<step>\d+) training loss (\S+)", (" training loss ",), ()),
        (r"(?:iteration|update) [0-9]{1,9}", ("iteration", "update"), ()),
        (r"(?:optional words)?\d+", ("",), ()),
        (r"bf16 step \d+", ("bf16 step ",), ("bf16 step ",)),
        (r"step [1-9]\d*", ("step ",), None),
        (r"rank (\d) of \1", ("rank ",), None),
    ],
)
def test_what_every_match_holds_and_where_a_pattern_tells_digits_apart(pattern, needles, words):
    assert (needles_of(pattern), words_with_digits(pattern)) == (needles, words)
