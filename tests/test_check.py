"""The gate for CI passes only what it could check."""

import gzip
import json
import math

import pytest
from support import SAMPLES, cli, header, loaded, loss_at, read, step_line, steps, write

import trainhub
from hub.analysis.gate import gate, read_limit
from hub.words.gate import gate_json

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
WHOLE = steps(1, 40)


def at(*numbers):
    return "".join(map(step_line, numbers))


def skipped(step):
    line = step_line(step).replace(f" lm loss: {loss_at(step):.6E} |", "")
    return line.replace("skipped iterations:   0", "skipped iterations:   1")


@pytest.fixture
def check(parse):
    def checked(run, reference=WHOLE, *limits):
        return gate_json(gate(parse(run, "new.log"), parse(reference, "old.log"), *limits))

    return checked


def failed(result):
    return [verdict.name for verdict in result["checks"] if not verdict.passed]


def test_losses_that_are_always_zero_prove_nothing(check):
    zeros = "".join(json.dumps({"step": step, "loss": 0.0, "reward": step / 9}) + "\n" for step in range(1, 9))
    assert failed(check(zeros, zeros)) == [] and failed(check(zeros, zeros, 0.01)) == ["loss"]


@pytest.mark.parametrize(
    ("run", "reference", "missing"),
    [
        (steps(1, 39), WHOLE, [(40, 40)]),
        (steps(1, 10) + steps(12, 20) + steps(31, 40), WHOLE, [(11, 11), (21, 30)]),
        (steps(5, 40), WHOLE, [(1, 4)]),
        (at(1, 40), WHOLE, [(2, 39)]),
        (steps(1, 50), WHOLE, []),
        (at(10, 20, 30, 40), steps(1, 45), []),
        (at(5, 10, 15, 25, 30), WHOLE, [(20, 20), (35, 40)]),
        (at(10, 20, 30), at(10, 20, 30, 35), [(35, 35)]),
        (WHOLE, at(10, 20, 30, 40), []),
        (header() + loaded(20) + steps(21, 40), WHOLE, []),
        (header() + loaded(20) + steps(25, 40), WHOLE, [(21, 24)]),
        (header() + steps(1, 10) + header() + loaded(20) + steps(21, 40), WHOLE, [(11, 20)]),
        (header() + steps(1, 20) + header() + loaded(20) + at(25, 30, 35, 40), WHOLE, []),
        (steps(1, 9) + skipped(10) + steps(11, 40), WHOLE, []),
        (steps(1, 38) + skipped(39) + skipped(40), WHOLE, [(39, 40)]),
    ],
    ids=range(15),
)
def test_missing_steps(check, run, reference, missing):
    result = check(run, reference)
    assert result["steps"].missing == missing
    assert failed(result) == ["steps"] * bool(missing)


def test_the_loss_difference_is_absolute_and_names_its_step(check):
    run, reference = (steps(1, 19) + step_line(20, loss) + steps(21, 40) for loss in (2.5, 2.51))
    assert check(run, reference, 0.01)["passed"] and check(run, run, 0)["passed"]
    assert check(run, reference, 0.009)["reasons"] == [
        "The loss differs by 0.01 at step 20 (2.5 against 2.51), above the limit of 0.009."
    ]


def test_slowdown_is_per_token_where_both_have_that(check):
    slow = steps(1, 40, ms=1250)
    assert check(slow, WHOLE, None, 0.25)["passed"]
    assert "25% more time" in check(slow, WHOLE, None, 0.2)["reasons"][0]
    longer = check(header(seq_length=4096) + slow, header() + WHOLE, None, 0)
    assert longer["passed"] and longer["speed"].slowdown == pytest.approx(1.25 / 2 - 1)
    resumed = read(SAMPLES / "real/huggingface-kill-resume.log")
    assert "rests on an estimated step time" in gate_json(gate(resumed, resumed, None, 0))["checks"][-1].message


def test_faults_and_nan_fail_unless_a_restart_undid_them(check):
    assert failed(check(WHOLE + OOM)) == ["status"]
    for loss in (math.nan, math.inf):
        blip = steps(1, 19) + step_line(20, loss) + steps(21, 40)
        assert failed(check(blip)) == failed(check(WHOLE, blip)) == ["finite"]
    assert failed(check(steps(1, 19) + step_line(20, 0, norm=math.nan) + steps(21, 40))) == ["finite"]
    assert check(header() + steps(1, 19) + step_line(20, math.nan) + header() + loaded(10) + steps(11, 40))["passed"]
    assert "is NaN at step 20," in check(steps(1, 19) + steps(20, 40, loss=0, norm=math.nan))["reasons"][1]


def test_what_cannot_be_checked_does_not_pass(check):
    assert failed(check(at(5, 15, 25, 35), at(10, 20, 30), 1)) == ["steps", "loss"]
    untimed = "".join(f"step {step} loss {loss_at(step)}\n" for step in range(1, 41))
    assert check(untimed, WHOLE, 0, 1)["reasons"] == [
        "The speeds cannot be compared: there is no step time or throughput in new."
    ]
    assert failed(check(WHOLE, header() + OOM, 1, 1)) == ["finite", "steps", "loss", "speed"]


def test_limits():
    assert read_limit("5%", percent=True) == read_limit(0.05) == 0.05
    for bad in ("-1", "nan", "", "5%"):
        with pytest.raises(trainhub.HubError, match="not a limit"):
            read_limit(bad)


def test_a_short_copy_is_not_taken_for_the_log_that_it_repeats(work):
    whole = write(work / "old.log", header() + WHOLE)
    short = write(work / "old.log.gz", gzip.compress((header() + steps(1, 30)).encode()))
    hub = trainhub.open()
    assert len(hub.ingest(work)) == 1
    assert hub.check(short, whole)["steps"]["missing"] == [[31, 40]]


def test_the_command_and_the_api_agree(work):
    logs = write(work / "new.log", steps(1, 40, ms=1100)), write(work / "old.log", WHOLE)
    command = "check", logs[0], "--against", logs[1], "--max-loss-diff", 0, "--max-slowdown"
    lines = cli(*command, "10%").stdout.splitlines()
    assert [line.split()[:2] for line in lines] == [["ok", one] for one in "status finite steps loss speed".split()]
    printed = json.loads(cli(*command, 0.05, "--json", code=1).stdout)
    assert printed == trainhub.open().check(*logs, max_loss_diff=0, max_slowdown="5%") and not printed["passed"]
    assert "not a limit" in cli(*command, "nan", code=2).stderr
