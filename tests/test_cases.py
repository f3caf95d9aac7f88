"""Every fixture log against its right reading, as it is and as people save it."""

import bz2
import gzip
import json
import lzma
import os
import re
from functools import partial

import pyarrow as pa
import pytest
from support import CASES, append, case, cause_of, column, loss_at, read, reading, saved, steps, store_logs, write

from hub.plain import plain
from hub.words.notices import warnings


def check(path, expected):
    got = plain(reading(read(path)))
    assert got["format"] == expected.get("format", got["format"])
    assert [row["step"] for row in got["steps"]] == [row["step"] for row in expected["steps"]]
    for row, wanted in zip(got["steps"], expected["steps"], strict=True):
        found = {key: row[key][:19] if key == "timestamp" and row[key] else row[key] for key in wanted}
        near = partial(pytest.approx, rel=expected.get("rel_tol", 1e-6), abs=1e-15)
        assert found == {key: near(value) if isinstance(value, float) else value for key, value in wanted.items()}
    assert expected.get("config", {}).items() <= got["config"].items()
    left = list(got["events"])
    for event in expected.get("events", []):
        for _ in range(event.get("times", 1)):
            alike = [found for found in left if all(found[key] == event[key] for key in event.keys() - {"times"})]
            assert alike, event
            left.remove(alike[0])
    assert left == []
    if expected.get("cause"):
        assert expected["cause"].items() <= got["cause"].items()
    elif "cause" in expected:
        assert got["cause"] is None


def expectation(path):
    return json.loads(path.with_suffix(".json").read_text())


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_reads_right_and_passes_nothing_over(path):
    check(path, expectation(path))
    assert warnings(read(path)) == []


def prefixed(prefix):
    return lambda text: "".join(prefix + line for line in re.findall(r"[^\n]*\n|[^\n]+", text)).encode()


SAVINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no bom": lambda text: text.encode("utf-16-be"),
    "gbk": lambda text: ("开始训练\n" + text).encode("gbk", errors="replace"),
    "stray bytes": lambda text: b"\xff\xfd\xe9 noise\n" + text.encode() + b"\n\x80\n",
    "no last newline": lambda text: text.rstrip("\n").encode(),
    "pasted from a web page": lambda text: text.replace(" ", "\xa0").encode(),
    "blank lines": lambda text: text.replace("\n", "\n\n").encode(),
    "notes on top": lambda text: f"# 实验 3: lr 1e-4, loss looked fine until step 200\n\n{text}".encode(),
    "returns as newlines": lambda text: text.replace("\r", "\n").encode(),
    "srun": prefixed(" 3: "),
    "tee": prefixed("[default0]:"),
    "srun and tee": prefixed("12: [default3]:"),
    "pdsh": prefixed("node-7: "),
    "mpirun": prefixed("[1,0]<stdout>:"),
    "ray": prefixed("\x1b[36m(Worker pid=77, ip=10.0.0.1)\x1b[0m "),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_log_reads_the_same_however_it_was_saved(saving, tmp_path):
    for path in CASES:
        if path.stat().st_size < 40_000:
            expected = expectation(path)
            (expected.get("cause") or {}).pop("rank", None)  # a prefix may bring a rank of its own
            print(path.name)
            check(write(tmp_path / "实验 一" / path.name, SAVINGS[saving](path.read_bytes().decode())), expected)


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize("extension", PACKERS)
def test_packed_logs_and_truncated_archives(extension, tmp_path):
    path = case("huggingface-kill-resume")
    check(write(tmp_path / f"a.log.{extension}", PACKERS[extension](path.read_bytes())), expectation(path))
    packed = PACKERS[extension](steps(1, 9000).encode())
    run = read(write(tmp_path / f"cut.log.{extension}", packed[: len(packed) * 2 // 3]))
    assert 2000 < run.last_step < 9000
    assert column(run, "step") == list(range(1, run.last_step + 1))
    assert any("truncated" in warning for warning in warnings(run))


def test_a_long_log_with_no_break_spaces_among_much_noise(parse):
    noise = "".join(f"{'x' * length}\n" for length in range(500))
    run = parse(noise + (steps(1, 200) + saved(200)).replace(" ", "\xa0"))
    assert column(run, "loss") == list(map(loss_at, range(1, 201))) and run.attempts[0].record.end.checkpoint == 200


def test_a_collectors_stamp_is_the_time_of_a_line_that_has_none(parse):
    run = parse("2025-07-09T10:14:11.299361236+08:00 " + steps(1, 1, clock=False))
    assert str(column(run, "timestamp")[0]) == "2025-07-09 10:14:11.299361"


def test_trainer_state_on_one_line_and_its_limit_of_depth(tmp_path):
    path = case("huggingface-trainer-state-json")
    check(write(tmp_path / "trainer_state.json", json.dumps(json.loads(path.read_text()))), expectation(path))
    deep = '{"log_history": [{"a": ' + "[" * 40 + "]" * 40 + '}, {"loss": 2.5, "step": 7}]}'
    run = read(write(tmp_path / "deep.json", deep))
    assert "32 deep" in warnings(run)[0] and column(run, "step") == [7]


@pytest.mark.parametrize("length", [2 << 20, 9 << 20])
def test_an_overlong_line_is_counted_and_the_rest_is_read(parse, length):
    run = parse(steps(1, 2) + "x" * length + steps(77, 77) + steps(3, 4))
    assert column(run, "step") == [1, 2, 3, 4]
    assert column(run, "line") == [1, 2, 4, 5]
    assert [w for w in warnings(run) if "1 line " in w and "1 MiB" in w and "(line 3)" in w]


def test_metric_names_past_the_limit_are_counted(parse):
    run = parse("".join(f"step={step} loss=2.5 metric_{step}=1\n" for step in range(1, 2101)))
    assert len(run.rows()) == 2100
    assert len(run.extra_metrics) == 2000
    assert "100 lines" in warnings(run)[0] and "2,000" in warnings(run)[0]


@pytest.mark.parametrize("broken", ["2.1#4E+00", "", "2.1\ufffd4E+00", "2.1\x004E+00", "2.14.7", "2,14E+00"])
def test_a_garbled_loss_is_null_and_reported_with_its_line(parse, broken):
    run = parse(steps(1, 1) + re.sub(r"lm loss: \S+", f"lm loss: {broken}", steps(2, 2)) + steps(3, 3))
    assert column(run, "loss")[1] is None
    assert "could not be read (line 2)" in " ".join(warnings(run))
    assert len(run.events()) == 0


def test_gbk_that_first_comes_late_in_a_long_log(parse):
    run = parse((steps(1, 3000) + "Traceback (most recent call last):\nValueError: 数据集为空\n").encode("gbk"))
    assert run.last_step == 3000 and cause_of(run).message == "ValueError: 数据集为空"


def test_lines_of_utf8_and_gbk_in_one_log(parse):
    run = parse("第1步，损失：2.5\n".encode() + "第2步，损失：2.25\n".encode("gbk") + b"step 3 loss 2.0 caf\xe9\n")
    assert column(run, "loss") == [2.5, 2.25, 2]


@pytest.mark.parametrize("hole", [2, 3, 4096])
def test_a_log_that_begins_with_nuls_is_not_taken_for_wide_text(tmp_path, hole):
    log = write(tmp_path / "a.log", b"\0" * hole + steps(1, 3).encode())
    os.utime(log, (0, 0))
    assert column(read(log), "step") == [1, 2, 3]


def test_an_archive_is_known_by_its_content_and_not_its_name(parse):
    assert parse(steps(1, 3), "plain.log.gz").last_step == 3
    assert parse(gzip.compress(steps(1, 4).encode()), "packed.log").last_step == 4


def test_a_trainer_state_reads_the_same_wherever_its_writing_paused(tmp_path, store):
    whole = case("huggingface-trainer-state-json").read_bytes()
    for end in range(whole.index(b"log_history") + 250, len(whole), 97):
        store_logs(store, path := write(tmp_path / f"{end}" / "trainer_state.json", whole[:end]), run=f"{end}")
        append(path, whole[end:])
        assert reading(store_logs(store, path, run=f"{end}")) == reading(read(path))


def test_text_after_a_trainer_state_is_counted(parse):
    run = parse('{"log_history": [{"loss": 2.5, "step": 7}]}\nstep 8 loss 2.4\n')
    assert column(run, "step") == [7] and "after the end of the JSON document" in warnings(run)[0]
