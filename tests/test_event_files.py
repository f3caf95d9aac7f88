"""TensorBoard event files: each writer's tags, restarts, settings, damage, and the way back out."""

import gzip
import json
import math
import subprocess
import sys
import time
from datetime import datetime

import pytest
from event_support import BEGAN, HEADER, NAME, event_file, framed, purge, read_in_pieces, rows, scalar, text
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FIXTURES, append, catch_up, cli, column, follow, parsed, read, steps, store_logs, write
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary import Writer
from tensorboard.util.tensor_util import make_tensor_proto

from dashboards.pages.log_quotes import log_lines
from hub.errors import NotALog
from hub.exports.tensorboard import TensorBoardExport
from hub.sources.chunks import BLOCK
from hub.sources.excerpts import log_around
from parsers.documents.event_decoding import BAD_CHECKSUM, NO_EVENT
from parsers.documents.event_reader import BAD_LENGTH, OVERSIZED, TORN
from parsers.documents.scalars import NO_BATCH_SIZE, NO_STEP, REPEATED, UNEVEN
from parsers.engine.ledger import MAX_METRICS, TOO_MANY_METRICS
from parsers.model.schema import METRICS

REAL = FIXTURES / "events"
SAMPLES = "Train/Samples/"
MEAN = "train/train_tokens_per_second"
SECRET = "hf_" + "x" * 30


@pytest.fixture
def run_of(tmp_path):
    return lambda *events, folder="": read(event_file(tmp_path / folder, *events))


def spans(attempts):
    return [(attempt.steps.first, attempt.steps.last) for attempt in attempts]


def source(run):
    return run.manifest.sources[0]


def problems(run):
    return {what: problem.lines for what, problem in source(run).problems.items()}


def test_tensorboards_own_writer(tmp_path):
    writer = Writer(str(tmp_path / "logs"))
    for step in range(300):
        writer.add_scalar("Loss/train", 0.1 + step, step, wall_time=BEGAN + 3 * step)
        writer.add_scalar("accuracy", 0.7, step, wall_time=BEGAN + 3 * step)
    writer.close()
    run = read(*(tmp_path / "logs").iterdir())
    assert (run.format, run.extra_metrics, problems(run)) == ("tensorboard", ["accuracy"], {})
    assert column(run, "loss") == [round(0.1 + step, 1) for step in range(300)]
    assert column(run, "step_time_s")[:3] == [None, 3, 3] and "step_time_s" in run.estimated


def test_times_are_this_machines(run_of, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "XXX-5:45")
        time.tzset()
        found, expected = column(run_of(scalar("loss", 1, 2)), "timestamp"), datetime.fromtimestamp(BEGAN + 2)
    time.tzset()
    assert found == [expected]


def test_a_real_trainer_that_was_killed_and_resumed():
    run = read(REAL / "trainer-killed.tfevents", REAL / "trainer-resumed.tfevents")
    records = [attempt.record for attempt in run.attempts]
    assert (run.format, spans(records)) == ("huggingface", [(5, 50), (45, 100)])
    assert [record.end.finished for record in records] == [False, True]
    assert column(run, "step") == list(range(5, 101, 5)) and column(run, "loss")[8] == 2.5794196
    assert run.extra_metrics == ["eval/runtime", "eval/samples_per_second", "eval/steps_per_second"]
    expected = {"total_steps": 100, "output_dir": "output", "logging_steps": 5, "hub_token": "***"}
    assert run.config.items() >= (expected | {"model_config.n_embd": 16}).items() and "world_size" not in run.config


@pytest.mark.parametrize(("name", "first", "last"), [("first", 1, 26), ("resumed", 21, 40)])
def test_a_real_deepspeed_monitor(name, first, last):
    run = read(REAL / f"deepspeed-{name}.tfevents")
    assert (run.format, run.config["global_batch_size"]) == ("deepspeed", 16)
    assert column(run, "consumed_samples") == [16 * step for step in range(first, last + 1)]
    assert None not in column(run, "loss") + column(run, "lr")


@pytest.mark.parametrize(
    ("names", "counts", "expected", "trouble"),
    [
        (["train_loss"], [0, 8, 16], [1, 2, 3], []),
        (["train_loss"], [80, 88], [11, 12], []),
        (["lr"], [88, 96], [11, 12], []),
        (["train_loss"], [8, 16], [1, 2], []),  # the pipeline engine, here and next
        (["lr", "train_loss", "eval_loss"], [88, 96], [11, 12], []),
        (["lr"], [88], [], [NO_BATCH_SIZE]),
        (["eval_loss"], [80, 160], [], [NO_BATCH_SIZE]),
        (["lr"], [8, 16, 32], [1, 2, 4], [UNEVEN]),
    ],
)
def test_deepspeeds_samples_become_steps(names, counts, expected, trouble):
    found = read_in_pieces(framed(*rows(counts, {SAMPLES + name: 1 for name in names})))
    assert ([row["step"] for row in found["rows"]], list(found["problems"])) == (expected, trouble)


# For each tag, its column; "" for `extra`, and None for one that is dropped.
WRITERS = {
    "megatron": {
        "learning-rate": "lr",
        "learning-rate vs samples": None,
        "batch-size": "global_batch_size",
        "lm loss": "loss",
        "load_balancing_loss": "",
        "lm loss validation": "eval_loss",
        "lm loss validation ppl": "",
        "throughput": "tflops_per_gpu",
        "iteration-time": "step_time_s",
    },
    "megatron with DeepSpeed": {
        "steps-vs-samples/y=steps,x=samples": None,
        "learning-rate/learning-rate": "lr",
        "lm-loss-training/lm loss": "loss",
        "lm-loss-training/lm loss vs tokens": None,
        "lm-loss-validation/lm loss validation": "eval_loss",
    },
    "lightning": {"lr-AdamW": "lr", "train_loss_epoch": "", "train_loss_step": "loss", "val_loss": "eval_loss"}
    | {"test_loss": "", "epoch": "epoch"},
    "torchtitan": {"loss_metrics/global_max_loss": "", "loss_metrics/global_avg_loss": "loss", "mfu(%)": ""}
    | {"throughput(tps)": "tokens_per_s_per_gpu", "time_metrics/end_to_end(s)": "step_time_s", "lr": "lr"},
    "maxtext": {"learning/loss": "loss", "learning/current_learning_rate": "lr", "learning/moe_lb_loss": ""}
    | {"perf/per_device_tokens_per_sec": "tokens_per_s_per_gpu", "perf/step_time_seconds": "step_time_s"},
    "verl": {"actor/kl_loss": "", "actor/pg_loss": "loss", "critic/lr": "", "actor/lr": "lr"}
    | {"perf/time_per_step": "", "timing_s/step": "step_time_s", "perf/throughput": "tokens_per_s_per_gpu"},
    "tensorboard": {"train/train_loss": "loss", "throughput": "", "time": ""},
    "tensorboard of a GAN": {"g_loss": "", "d_loss": ""},
}


@pytest.mark.parametrize("writer", WRITERS)
def test_each_writers_tags(run_of, writer):
    values = {tag: index + 1 for index, tag in enumerate(WRITERS[writer])}
    run = run_of(*rows([1, 2], values))
    stored = {name or tag: tag for tag, name in WRITERS[writer].items() if name is not None}
    assert (run.format, source(run).tags, run.last_step) == (writer.split()[0], stored, 2)
    row = run.rows().to_pylist()[1]
    assert {tag: (row | dict(row["extra"]))[name] for name, tag in stored.items()}.items() <= values.items()


def test_no_tag_takes_a_columns_name_or_passes_the_limit(run_of):
    many = {f"m{index}": 1 for index in range(MAX_METRICS + 150)}
    run = run_of(*rows([1], {"train/loss": 1, "loss": 2, "tag/loss": 3, "offset": 4} | many | {"lr": 5}))
    assert run.extra_metrics[-3:] == ["tag/loss", "tag/offset", "tag/tag/loss"] and column(run, "lr") == [5]
    assert len(run.extra_metrics) == MAX_METRICS and source(run).problems[TOO_MANY_METRICS].count == 153


def test_summaries_evaluations_and_placeholders_are_no_training_rows(run_of):
    evaluation = {"eval/loss": 3, "train/epoch": 1}
    summary = {"train/train_runtime": 9, "train/train_loss": 7, "train/epoch": 1}
    run = run_of(
        *rows([0], evaluation), *rows([5, 10], {"train/loss": 2}), *rows([12], evaluation), *rows([13], summary)
    )
    (record,) = source(run).attempts
    assert column(run, "loss") == [None, 2, 2, None] and run.events()["kind"].to_pylist() == ["finished"]
    assert (spans([record]), record.steps.last_row, record.steps.position) == ([(5, 10)], 12, 13)
    assert not run_of(text("args", {"seed": 1}), scalar("hp_metric", 0, -1), folder="empty").is_training
    counting_tokens = run_of(*rows([1], {"train/loss": 2, "train/train_runtime": 9, MEAN: 5}), folder="tokens")
    assert not counting_tokens.attempts[0].record.end.finished and counting_tokens.extra_metrics == [MEAN]


def test_a_tag_with_its_own_axis_is_no_restart_and_the_first_value_stands(run_of):
    events = [scalar("loss", 100, 3), scalar("accuracy", 1, 0.5), scalar("loss", 200, 2), scalar("loss", 200, 9)]
    run = run_of(*events, scalar("accuracy", 2, 0.6), scalar("loss", -1, 1))
    assert (spans(source(run).attempts), column(run, "loss")) == ([(100, 200)], [None, None, 3, 2])
    assert problems(run) == {REPEATED: [5], NO_STEP: [7]}


def test_restarts_and_the_runs_of_one_file():
    values = {"lr": 0.1, "loss": 2}
    data = framed(
        *rows(range(1, 6), values),
        *rows(range(4, 8), values),
        text("args", {"seed": 2}),
        scalar("val_loss", 0, 9),
        *rows(range(1, 4), values),
        purge(3),
        *rows(range(3, 5), values),
    )
    together, first, second = (read_in_pieces(data, series=name) for name in (None, "", "2"))
    assert spans(together["attempts"]) == [(1, 5), (4, 7), (1, 3), (3, 4)] and not together["series"]
    assert first["attempts"] + second["attempts"] == together["attempts"] and first["series"] == ["2"]
    assert [(a.config, a.start.loaded) for a in second["attempts"]] == [({"seed": 2}, None), ({}, 2)]
    assert [(row["step"], row["flags"] >> 12) for row in second["rows"]][::2] == [(0, 0), (2, 0), (3, 1)]
    assert len(first["rows"]) == 9 and all(row["lr"] for row in first["rows"])


def test_nan_is_kept_and_reported(store, tmp_path):
    losses = [2, math.nan, 2, math.nan, math.nan]
    run = store_logs(store, event_file(tmp_path, *(scalar("loss", *pair) for pair in enumerate(losses))))
    assert run.events()["step"].to_pylist() == [1, 3, 4] and run.attempts[0].record.end.silent_nan.step == 3
    append(tmp_path / NAME, framed(scalar("loss", 5, 2)))
    run = store_logs(store, tmp_path / NAME)
    assert math.isnan(column(run, "loss")[4]) and run.attempts[0].record.end.silent_nan is None


def test_every_kind_of_number(run_of):
    tensors = [make_tensor_proto(value, kind) for value, kind in [(0.1, "float32"), (1 / 3, "float64"), (7, "int64")]]
    tensors += [{"dtype": "DT_FLOAT", "tensor_shape": {}, "tensor_content": b"\xcd\xcc\xcc\x3d"}]
    events = [Event(wall_time=BEGAN, summary={"value": [{"tag": "loss", "tensor": tensor}]}) for tensor in tensors]
    for count in (1, 20):  # through protobuf, and in bulk
        numbered = [Event(step=1 + i).SerializeToString() for i in range(4 * count)]
        data = [
            e[:9] + step + e[9:]
            for step, e in zip(numbered, [e.SerializeToString() for e in events] * count, strict=True)
        ]
        assert column(run_of(*data, folder=str(count)), "loss") == [0.1, 1 / 3, 7, 0.1] * count


def test_a_dump_of_arguments_is_config_and_free_text_is_not(store, tmp_path):
    dump = {f"option_{index}": index for index in range(10)} | {"wandb_api_key": "hunter2", "note": f"use {SECRET}"}
    dump |= {"global_batch_size": 8, "world_size": 4, "train_iters": 90, "iteration": 40, "save": "/ckpt/a"}
    path = event_file(tmp_path, *(text(name, str(value)) for name, value in dump.items()))
    catch_up(live := follow(path, store))
    append(path, framed(scalar("lm loss", 41, 2), text("sample", "Once upon a time")))
    catch_up(live)
    run = store.run(*store.names())
    assert run.config == dump | {"wandb_api_key": "***", "note": "use ***", "total_steps": 90}
    assert run.attempts[0].record.start.loaded == 40
    kept = b"".join(file.read_bytes() for file in store.path.rglob("*.json"))
    assert b"hunter2" not in kept and SECRET.encode() not in kept
    assert not read(event_file(tmp_path / "other", text("prompt", "Hello"), scalar("loss", 1, 2))).config


def test_hparams(run_of):
    start = Event(wall_time=BEGAN, summary=hparams_pb({"lr": 0.1, "max_steps": 50, "password": "hunter2"}))
    content = HParamsPluginData(session_end_info={}).SerializeToString()
    metadata = {"plugin_data": {"plugin_name": "hparams", "content": content}}
    end = Event(summary={"value": [{"tag": "_hparams_/session_end_info", "metadata": metadata}]})
    expected = {"lr": 0.1, "max_steps": 50, "total_steps": 50, "password": "***"}
    results = run_of(start, end, scalar("hparam/loss", 0, 1.5), folder="1740000000.25")
    assert (results.config, results.is_training, len(results.rows())) == (expected | {"hparam/loss": 1.5}, False, 0)
    run = run_of(start, end, *rows([0, 1], {"loss": 2}))
    assert (run.config, column(run, "step")) == (expected, [0, 1])


@pytest.mark.parametrize(
    ("folder", "tags", "expected"),
    [
        ("Loss_val", ["Loss"], {"eval_loss": "Loss/val"}),
        ("Loss_train", ["Loss"], {"loss": "Loss/train"}),
        ("data/loss/val", ["data/loss"], {"eval_loss": "data/loss/val"}),
        (
            "validation",
            ["epoch_loss", "acc"],
            {"eval_loss": "validation/epoch_loss", "validation/acc": "validation/acc"},
        ),
        ("lr_0.1", ["lr", "loss"], {"lr": "lr", "loss": "loss"}),
        ("test", ["loss", "lr"], {"loss": "loss", "lr": "lr"}),
    ],
)
def test_subfolders(run_of, folder, tags, expected):
    run = run_of(*rows([1, 2], dict.fromkeys(tags, 1)), folder=folder)
    assert source(run).tags == expected
    assert source(run).attempts[0].steps.last == (2 if "loss" in expected else None)


def test_damage_costs_only_the_records_that_it_touches(tmp_path):
    records = [bytearray(framed(scalar("loss", step, 2))) for step in range(1, 9)]
    records[1][20] ^= 1
    records[3][0] ^= 1
    records[5] = framed(b"\xff\xff")
    whole = framed(HEADER) + b"".join(records)
    run = read(path := write(tmp_path / NAME, whole[:-3]))
    assert column(run, "step") == [1, 3, 5, 7] and column(run, "line") == [2, 4, 6, 8]
    assert problems(run) == {BAD_CHECKSUM: [3], BAD_LENGTH: [5], NO_EVENT: [7], TORN: [9]}
    assert column(read(write(path.with_name("a.gz"), gzip.compress(whole))), "step") == [1, 3, 5, 7, 8]


def test_records_and_holes_longer_than_a_block(tmp_path):
    large = b"x" * (BLOCK + 99)
    image = Event(wall_time=BEGAN, summary={"value": [{"tag": "a", "image": {"encoded_image_string": large}}]})
    events = [
        HEADER,
        Event(graph_def=large),
        scalar("loss", 1, 2),
        image,
        text("a", large.decode()),
        scalar("loss", 2, 2),
    ]
    run = read(write(tmp_path / NAME, framed(*events) + bytes(BLOCK + 5) + framed(scalar("loss", 3, 2))))
    assert (column(run, "step"), problems(run)) == ([1, 2, 3], {OVERSIZED: [5], BAD_LENGTH: [7]})


def test_a_data_set_in_the_same_framing_is_no_event_file(tmp_path):
    with pytest.raises(NotALog):
        read(write(tmp_path / "train.tfrecord", framed(*[b"\x0a\x02\x01\x02"] * 50)))


def test_a_growing_file_whose_better_loss_comes_late(store, tmp_path):
    data = framed(HEADER, *rows([1, 2, 3], {"loss_epoch": 9}), *rows([4, 5], {"loss_step": 2}))
    live, path = follow(write(tmp_path / NAME, data[:5]), store), tmp_path / NAME
    for start in range(5, len(data), 70):
        catch_up(live)
        append(path, data[start : start + 70])
    catch_up(live)
    run = store.run(*store.names())
    assert (column(run, "loss"), run.extra_metrics, problems(run)) == ([None] * 3 + [2, 2], ["loss_epoch"], {})


TAGS = ["loss", "loss_epoch", "lr", "val_loss", "epoch", "grad_norm", "dt", "train/total_flos", "a vs samples"]
STRETCH = st.builds(
    lambda first, count, tags, value, tensor: [
        scalar(tag, step, value + step, tensor) for step in range(first, first + count) for tag in tags
    ],
    st.sampled_from([0, 1, 4, 125]),
    st.integers(1, 9),
    st.lists(st.sampled_from([*TAGS, SAMPLES + "train_loss", SAMPLES + "lr"]), min_size=1, max_size=4),
    st.sampled_from([0.1, 2, math.nan]),
    st.booleans(),
)
NOTE = st.sampled_from([[HEADER], [purge(3)], [text("args", {"seed": 1})], [text("note", "a")]])
PLACE = st.integers(0, 10**6)


@settings(max_examples=60)
@given(
    st.lists(STRETCH | STRETCH | NOTE, max_size=6),
    st.lists(st.tuples(st.booleans(), PLACE, st.integers(0, 30), st.binary(max_size=9)), max_size=3),
    st.lists(PLACE, min_size=1, max_size=6),
    st.sampled_from([None, "", "2"]),
)
def test_any_split_of_any_file_reads_alike(parts, wounds, cuts, series):
    events = [event.SerializeToString() for part in [[HEADER], *parts] for event in part]
    for _, at, length, filling in (wound for wound in wounds if wound[0]):  # under a good checksum
        event = events[index := at % len(events)]
        events[index] = event[:length] + filling + event[length + len(filling) :]
    data = framed(*events)
    for _, at, length, filling in (wound for wound in wounds if not wound[0]):
        data = data[: at % (len(data) + 1)] + filling + data[at % (len(data) + 1) + length :]
    whole = read_in_pieces(data, series=series)
    assert repr(read_in_pieces(data, [cut % (len(data) + 1) for cut in cuts], series)) == repr(whole)


def exported(run, folder):
    (export := TensorBoardExport(folder)).update(run)
    assert "tfevents" not in export.path.parent.name
    return read(export.path)


def values(run):
    table = run.rows()
    return table.select(["step", *METRICS]).to_pylist(), [dict(extra) for extra in table["extra"].to_pylist()]


def test_an_export_keeps_the_original_tags_and_reads_back(run_of, tmp_path):
    tags = {"lm loss": 2, "learning-rate": 0.1, "mtp/loss": 3, "extra/a": 4, "loss": 5}
    run = run_of(*rows(range(1, 20), tags))
    back = exported(run, tmp_path / "out")
    assert source(back).tags == source(run).tags | {"step_time_s": "perf/step_time_s"}
    assert values(back) == values(run)


def test_a_consoles_export_reads_back(parse, tmp_path):
    run = parse(steps(1, 20).replace("| loss scale", "| z loss: 0.5 | mtp/loss: 3.0 | loss scale"))
    back = exported(run, tmp_path / "out")
    assert len(run.extra_metrics) >= 2 and values(back) == values(run)
    assert column(back, "timestamp") == column(run, "timestamp") and len(back.attempts) == 1


def test_no_binary_is_shown_as_text(run_of):
    run = run_of(scalar("loss", 1, 2))
    place = run.rows(["source", "offset", "line"]).to_pylist()[0]
    assert log_around(run, place["source"], place["offset"], place["line"]) is None
    assert "record 2 of a binary file" in log_lines(run, **place).children


def test_explain_and_parse():
    path = REAL / "trainer-resumed.tfevents"
    said = cli("explain", path).stdout
    assert "TensorBoard event file" in said and "train/learning_rate → lr" in said
    assert json.loads(cli("explain", "--json", path).stdout)["tags"]["loss"] == "train/loss"
    assert [row["step"] for row in parsed(path)["steps"]] == list(range(45, 101, 5))


def test_consoles_do_not_load_the_event_reader():
    code = "import sys, parsers.readers as r; r.kind_of(b'step 1 loss 2.0', 'a.log'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "protobuf" not in loaded and "event_framing" not in loaded
