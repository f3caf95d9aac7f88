"""Files of settings beside a run's logs."""

import json
import time
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import append, follow, read, write

from hub.analysis.flops import flops_per_token
from parsers.documents.kind import Origin
from parsers.documents.settings import MAX_BYTES, TOO_LARGE, UNPARSED, SettingsReader
from parsers.model.nested import MAX_SETTINGS, TOO_MANY_SETTINGS
from parsers.model.reader import ReadAgain
from parsers.model.settings_names import NAMES, trust
from parsers.model.times import to_micros
from parsers.readers import kind_of

HPARAMS = """\
base: &base
  lr: 1e-4
  betas: [0.9, 0.95]
optim:
  <<: *base
  lr: 3.0e-4
save_strategy: no
devices: 0,100
max_steps: 20_000
resume_from_checkpoint:
run:
  output_dir: out/a
  api_key: hunter2
  flags: [--password, hunter2]
credentials: {user: me, word: hunter2}
"""
WANDB_CONFIG = """\
wandb_version: 1
_wandb:
  value: {email: me@example.com}
max_steps:
  desc: null
  value: -1
optim:
  value: {lr: 0.001}
"""
METADATA = {
    "startedAt": "2025-03-01T10:00:00.5Z",
    "args": ["--max_steps", "100", "--hub_token", "hunter2", "--gpu", "0"],
    "program": "train.py",
    "host": "node1",
    "gpu": "NVIDIA A100-PCIE-40GB",
    "gpu_count": 8,
    "slurm": {"job_id": "77", "job_user": "me"},
    "email": "me@example.com",
    "username": "me",
    "git": {"remote": "git@example.com:me/x.git"},
}
LLAMA_7B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "intermediate_size": 11008,
    "vocab_size": 32000,
}
SAMPLES = [
    ("hparams.yaml", HPARAMS),
    ("config.yaml", WANDB_CONFIG),
    ("wandb-metadata.json", json.dumps(METADATA, indent=2)),
    ("config.json", json.dumps(LLAMA_7B)),
    ("train_config.toml", "[training]\nsteps = 10\nseq_len = 2048\nsince = 2025-03-01\n"),
]


def source_of(path, content):
    text = content if isinstance(content, str | bytes) else json.dumps(content)
    return read(write(path, text)).manifest.sources[0]


@pytest.fixture
def config(tmp_path):
    return lambda content, name="args.json": source_of(tmp_path / name, content).attempts[0].config


def test_settings_are_flat_and_masked_and_make_no_run(tmp_path):
    source = source_of(tmp_path / "hparams.yaml", HPARAMS)
    (record,) = source.attempts
    assert record.config == {
        "base.lr": 1e-4,
        "base.betas": "[0.9, 0.95]",
        "optim.lr": 3e-4,
        "optim.betas": "[0.9, 0.95]",
        "save_strategy": "no",
        "devices": "0,100",
        "max_steps": 20000,
        "total_steps": 20000,
        "resume_from_checkpoint": None,
        "run.output_dir": "out/a",
        "output_dir": "out/a",
        "run.api_key": "***",
        "run.flags": '["--password", "***"]',
        "credentials": "***",
    }
    assert record.details.document and not record.is_training and not source.open_rows
    assert "hunter2" not in json.dumps(source.state.data)


def test_wandb_config_is_unwrapped_without_its_own_notes(config):
    assert config(WANDB_CONFIG, "config.yaml") == {"max_steps": -1, "optim.lr": 0.001}


@pytest.mark.parametrize("stamp", ["2025-03-01T10:00:00.5Z", "2025-03-01T10:00:00.5"])
def test_wandb_metadata_gives_the_job_and_not_the_user(tmp_path, stamp):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EST5")
        time.tzset()
        (record,) = source_of(tmp_path / "wandb-metadata.json", METADATA | {"startedAt": stamp}).attempts
    time.tzset()
    assert record.start.time == to_micros(datetime(2025, 3, 1, 5, 0, 0, 500000))
    assert record.config == {
        "max_steps": 100,
        "total_steps": 100,
        "hub_token": "***",
        "program": "train.py",
        "host": "node1",
        "gpu": "A100-PCIE",
        "job_id": "77",
    }


TRAINER = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4, "train_batch_size": 2}


@pytest.mark.parametrize(
    ("stated", "batch"),
    [
        (TRAINER, None),
        (TRAINER | {"global_world_size": 8}, 64),
        (TRAINER | {"global_world_size": 8, "sequence_parallel_size": 2}, None),
        ({"train_batch_size": 64, "zero_optimization": {"stage": 2}}, 64),
        ({"train_batch_size": "auto", "zero_optimization": {"stage": 2}}, None),
        ({"batch_size": 8}, None),
    ],
)
def test_the_global_batch_is_given_only_where_proven(config, stated, batch):
    assert config(stated).get("global_batch_size") == batch


def test_a_known_decoder_gives_its_flops(config):
    multiplied = 6_738_415_616 - 32000 * 4096 - 65 * 4096  # all parameters but the embedding and the norms
    shape = config(LLAMA_7B, "config.json") | {"seq_length": 2048}
    assert flops_per_token(shape) == 6 * multiplied + 12 * 32 * 4096 * 2048


@pytest.mark.parametrize(
    "change",
    [
        {"model_type": "mixtral", "num_local_experts": 8},
        {"model_type": "novel"},
        {"architectures": ["LlamaForSequenceClassification"]},
        {"peft_config": {"default": {"r": 8}}},
    ],
)
def test_another_model_gives_no_flops(config, change):
    assert flops_per_token(config(LLAMA_7B | change, "config.json") | {"seq_length": 2048}) is None


def test_names_that_mean_something_else_are_moved(config):
    found = config({"model_type": "chatglm", "architectures": [], "seq_length": 8192, "gpu": 0}, "config.json")
    assert (found["model.seq_length"], found["gpu_id"]) == (8192, 0) and not found.keys() & {"seq_length", "gpu"}


def test_python_tags_run_nothing(config, tmp_path):
    text = "a: &a !!python/object:argparse.Namespace {lr: 1, owner: *a}\nb: !!python/object/apply:os.mkdir [made]\n"
    assert config(text, "hparams.yaml") == {"a.lr": 1, "a.owner": None, "b": '["made"]'}
    assert not (tmp_path / "made").exists()


def doubling(line):
    return "k0: &k0 {a: 1}\n" + "".join(f"k{n + 1}: &k{n + 1} {line.replace('@', f'*k{n}')}\n" for n in range(60))


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("args.json", '{"lr": 1', UNPARSED),
        ("args.json", "[" * 100_000, UNPARSED),
        ("config.yaml", "a: [1\nb: 2\n", UNPARSED),
        ("config.yaml", "only words\n", UNPARSED),
        ("config.yaml", doubling("[@, @]"), TOO_LARGE),
        ("config.yaml", doubling("{<<: [@, @]}"), TOO_LARGE),
        ("config.yaml", "a: 1\n" * MAX_BYTES, TOO_LARGE),
        ("args.json", json.dumps({f"k{n}": n for n in range(MAX_SETTINGS + 1)}), TOO_MANY_SETTINGS),
    ],
    ids=range(8),
)
def test_what_is_not_read_is_one_problem(tmp_path, name, text, problem):
    source = source_of(tmp_path / name, text)
    assert {why: found.count for why, found in source.problems.items()} == {problem: 1}


@pytest.mark.parametrize(("name", "text"), [("args.json", '{"a": 1,\n// b\n}'), ("config.yaml", "a:\n\tb: 1\n")])
def test_the_line_that_breaks_the_syntax_is_named(tmp_path, name, text):
    assert source_of(tmp_path / name, text).problems[UNPARSED].lines == [2]


def test_a_file_that_grows_or_is_rewritten_is_read_anew(tmp_path):
    live = follow(path := write(tmp_path / "args.json", '{"lr": 1,'), None)
    for change, text, expected in [(append, ' "a": 2}', {"lr": 1, "a": 2}), (write, '{"b": 3}', {"b": 3})]:
        live.poll()
        change(path, text)
        live.poll()
        (source,) = live.sources
        assert (source.attempts[0].config, source.problems) == (expected, {})


def test_logs_are_never_settings():
    assert kind_of(b'{"global_step": 1, "log_history": []}', "run/config.json") == "trainer_state"
    assert kind_of(b'{"loss": 2, "step": 1}\n{"loss": 1, "step": 2}\n', "run/params.json") == "console"
    assert all(map(NAMES.fullmatch, ["train_config.toml", "training_config.json"]))
    assert not any(map(NAMES.fullmatch, ["trainer_state.json", "train_config.log", "generation_config.json"]))
    assert 0 == trust("train.log") < trust("config.json") < trust("config.yaml") < trust("args.json")


def in_pieces(name, pieces):
    origin = Origin(name)
    reader = SettingsReader(None, origin)
    try:
        for piece in pieces:
            reader.feed(piece)
            reader = SettingsReader(reader.save(), origin)
    except ReadAgain:
        return in_pieces(name, [b"".join(pieces)])
    return reader.ending()


JUNK = st.sampled_from(
    [b"", b"\0", b"\xff", b"[", b"{", b'"', b"*", b"&a ", b"\n", b"9" * 30, b"\\ud800", b"? ", b"NaN"]
)


@settings(max_examples=200)
@given(st.sampled_from(SAMPLES), st.lists(st.tuples(st.integers(0, 400), JUNK), max_size=3), st.integers(0, 400))
def test_any_split_of_a_mangled_file_reads_as_the_whole(sample, edits, cut):
    name, data = sample[0], sample[1].encode()
    for at, junk in edits:
        data = data[:at] + junk + data[at + 1 :]
    whole = in_pieces(name, [data])
    assert in_pieces(name, [data[:cut], data[cut:]]) == whole
    assert json.dumps(whole.attempts[0].config, allow_nan=False, ensure_ascii=False).encode()
