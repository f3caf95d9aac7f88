"""What Megatron, NeMo, DeepSpeed and `trainhub run` tell of a job as it starts."""

import json
import re
import sys
from datetime import timedelta

import pytest
from support import START, append, case, cli, column, header, loaded, read, step_line, steps, store_logs, write

from hub.analysis.flops import flops_per_token
from hub.analysis.summary import summarise
from hub.words.summary import notes, summary_json
from parsers.model.config import from_arguments

BRIDGE, NEMO = (case(f"megatron-{name}-yaml").read_text() for name in ("bridge", "nemo"))
ATTENTION, OUTPUT = 4 * 2 * 1024 * 64 * (16 + 4), 1024 * 32000  # the weights of both fixtures' models
BRIDGE_FLOPS = 6 * (ATTENTION + OUTPUT + 3 * 1024 * (3072 + 3 * 2 * 512)) + 12 * 4 * 1024 * 2048
NEMO_FLOPS = 6 * (ATTENTION + OUTPUT + 3 * 1024 * 4 * 3072) + 12 * 4 * 1024 * 1024


@pytest.mark.parametrize(("text", "flops"), [(BRIDGE, BRIDGE_FLOPS), (NEMO, NEMO_FLOPS)], ids=["bridge", "nemo"])
def test_a_dump_gives_the_flops_whatever_other_ranks_write_into_it(parse, text, flops):
    assert flops_per_token(parse(text).config) == flops
    torn = re.sub(r"(?m)^( +num_layers: 4\n)", r"\1NCCL version 2.27.3\nWarning: slow\n", text)
    assert parse(torn).config == parse(text).config
    mixed = "".join(f"0: {line}\n1:   num_layers: 99\n" for line in text.splitlines())
    assert flops_per_token(parse(mixed).config) == flops


@pytest.mark.parametrize(
    "text",
    [
        BRIDGE.replace("peft: null", "peft:\n  _target_: megatron.bridge.peft.lora.LoRA"),
        BRIDGE.replace("  kv_channels", "  is_hybrid_model: true\n  kv_channels"),
        NEMO.replace("3072", "${multiply:3, ${.hidden_size}}").replace("fast-swiglu", "gelu"),
    ],
    ids=["lora", "hybrid", "formula"],
)
def test_a_shape_that_does_not_give_the_work_gives_no_flops(parse, text):
    config = parse(text).config
    assert config["seq_length"] and flops_per_token(config) is None


def test_only_flat_lists_of_numbers_are_kept(parse):
    config = parse(BRIDGE).config
    assert config["moe_layer_freq"] == "[0, 1, 1, 1]" and "dataset.split_matrix" not in config


def test_bridges_world_size_is_given_only_where_it_follows(parse):
    wider_experts = BRIDGE.replace("expert_model_parallel_size: 2", "expert_model_parallel_size: 1")
    assert "world_size" not in parse(wider_experts).config
    stated = wider_experts.replace("dataset:", "comm_overlap:\n  data_parallel_size: 3\ndataset:")
    assert parse(stated).config["world_size"] == 12


@pytest.mark.parametrize(("parent", "flops"), [("TransformerConfig", NEMO_FLOPS), ("MLATransformerConfig", None)])
def test_bridges_summary_of_what_is_not_the_default(parse, parent, flops):
    model = {"ffn_hidden_size": 3072, "gated_linear_unit": True, "hidden_size": 1024, "num_attention_heads": 16}
    model |= {"num_layers": 4, "num_query_groups": 4, "tensor_model_parallel_size": 2}
    config = parse(
        "[Gloo] Rank 0 is connected to 3 peer ranks. Expected number of connected peer ranks is : 3\n"
        "> initialized tensor model parallel with size 2\n"
        " > padded vocab (size: 31990) with 10 dummy tokens (new size: 32000)\n"
        f"Configuration Summary (Non-Default Values vs Megatron Core)\n{'=' * 70}\n\n"
        f"[model] Non-default values (vs Mcore {parent}):\n"
        + "".join(f"  {key}: {value}  (Mcore default: None)\n" for key, value in model.items())
        + f"\n{'-' * 70}\nOther Configuration Values:\n\n[dataset]:\n  seq_length: 1024\n\n[rng]:\n  seed: 1\n"
        + steps(1, 2)
    ).config
    assert (config["world_size"], config["pipeline_model_parallel_size"], flops_per_token(config)) == (8, 1, flops)


def test_a_second_jobs_dump_belongs_to_a_second_attempt(parse):
    run = parse(NEMO + NEMO.replace("encoder_seq_length: 1024", "encoder_seq_length: 512"))
    assert [attempt.config["seq_length"] for attempt in run.attempts] == [1024, 512]


def bar(step):
    shown = f"{step:.3g}" if step >= 1000 else f"{step:.1f}"
    return f"\rEpoch 0: :  50%|█  | {step + 1}/2000 [00:06<00:42, reduced_train_loss=2.120, global_step={shown}]"


def dllogger(step):
    return f"DLL 2025-03-02 09:11:06.120000 - {step} reduced_train_loss : 2.1234  global_step : {step}.0 \n"


@pytest.mark.parametrize(
    ("lines", "loss"),
    [
        (lambda step: bar(step) + "\n", 2.12),
        (lambda step: bar(step) + dllogger(step), 2.1234),
        (lambda step: dllogger(step) + bar(step) + "\n", 2.1234),
        (lambda step: dllogger(step) + (bar(step - 1) + "\n") * (step > 997), 2.1234),
    ],
    ids=["bar", "bar first", "bar second", "bar behind"],
)
def test_nemos_bar_and_dllogger_make_one_row_a_step(parse, lines, loss):
    def job(last):  # something else in the bar moves, as the step stands at 1e+03
        return "".join(lines(step).replace("]", f", lr={step}e-9]") for step in range(997, last + 1))

    run = parse(job(1003))
    assert column(run, "step", superseded=True) == list(range(997, 1004)) and column(run, "loss") == [loss] * 7
    assert column(parse(job(1003) + job(999)), "attempt") == [2, 2, 2]


def test_dllogger_lines_that_come_late_are_no_restart(parse):
    run = parse(bar(1) + bar(2) + bar(3) + "\n" + dllogger(1) + dllogger(2) + dllogger(3) + bar(4))
    assert column(run, "attempt", superseded=True) == [1] * 4


def test_dlloggers_file(parse):
    records = [("PARAMETER", {"cfg/global_batch_size": 64}), (0, {"reduced_train_loss": 9.5, "grad_norm": 2.0})]
    stamp = {"datetime": "2025-03-01 10:00:00.500000"}
    run = parse("".join(f"DLLL {json.dumps(stamp | {'step': step, 'data': data})}\n" for step, data in records))
    assert (column(run, "loss"), column(run, "grad_norm"), run.config["global_batch_size"]) == ([9.5], [2], 64)


@pytest.mark.parametrize("comes_first", [True, False])
def test_bridges_speed_goes_to_its_own_step(parse, comes_first):
    pairs = [(f"Step Time : 1.00s GPU utilization: {n}00.0MODEL_TFLOP/s/GPU\n", step_line(n)) for n in (1, 2, 3)]
    run = parse("".join(speed + step if comes_first else step + speed for speed, step in pairs))
    assert column(run, "tflops_per_gpu") == [100, 200, 300]


def set_up(at):
    return f"[after megatron is initialized] datetime: {START + timedelta(seconds=at)} \n"


LATE = {
    "between steps": steps(1, 5) + header() + set_up(0) + steps(6, 10),
    "after all steps": steps(1, 10) + header() + set_up(0),
    "in pieces": steps(1, 3) + header() + steps(4, 6) + set_up(0) + steps(7, 10),
    "another node's": header() + steps(1, 5) + header() + steps(6, 10),
    "several nodes'": header() + steps(1, 3) + header() * 2 + steps(4, 6) + header() + steps(7, 10),
    "with no clock": header() + steps(1, 5, clock=False) + header() + steps(6, 10, clock=False),
    "with its load": steps(3, 5) + header() + loaded(2) + steps(6, 10),
    "with a second load": header() + loaded(2) + steps(3, 5) + header() + loaded(2) + steps(6, 10),
}
RESTARTS = {
    "from the start": steps(1, 5) + header(seq_length=64) + steps(1, 3),
    "from a checkpoint": steps(1, 5) + header(seq_length=64) + loaded(5) + steps(6, 7),
    "that has only loaded": steps(1, 5) + header(seq_length=64) + loaded(4),
    "that has only set up": steps(1, 5) + header(seq_length=64) + set_up(600),
    "after a crash": steps(1, 5) + "RuntimeError: CUDA out of memory.\n" + header(seq_length=64),
    "after a silence": steps(1, 5) + header(seq_length=64) + step_line(6, at=START + timedelta(hours=1)),
    "that has only begun": header() + steps(1, 5) + header(seq_length=64),
    "of one step": header() + steps(1, 1) + header(seq_length=64) + steps(1, 2),
    "on other GPUs": header() + steps(1, 5) + header(seq_length=64, world_size=4) + steps(6, 7),
    "that logs less often": header() + step_line(10) + header(seq_length=64, log_interval=20) + step_line(20),
}


@pytest.mark.parametrize("name", LATE)
def test_a_late_start_begins_no_attempt_and_hides_no_step(parse, name):
    run = parse(LATE[name])
    assert len(run.attempts) == 1 and column(run, "step") == list(range(3 if "load" in name else 1, 11))
    assert run.config["seq_length"] == 2048


@pytest.mark.parametrize("name", RESTARTS)
def test_a_true_restart_begins_an_attempt_with_its_own_settings(parse, name):
    assert [attempt.config.get("seq_length") == 64 for attempt in parse(RESTARTS[name]).attempts] == [False, True]


def test_a_late_start_is_put_right_in_the_store(tmp_path, store):
    store_logs(store, log := write(tmp_path / "train.log", header() + steps(1, 5) + header()))
    append(log, steps(6, 7))
    assert column(store_logs(store, log), "attempt", superseded=True) == [1] * 7


@pytest.mark.parametrize(
    ("axes", "place", "name"),
    [
        ("(tensor, gtp_weight_remat, pipeline) ", "(1, 0, 3)", "tp1 gtp0 pp3"),
        ("(tensor, gtp_remat, pipeline) ", "(0, 2, 3)", "tp0 gtp2 pp3"),
        ("(tensor, pipeline) ", "(1, 3)", "tp1 pp3"),
        ("", "1", "tp1"),
    ],
)
def test_a_shard_is_placed_by_the_names_of_its_axes(parse, axes, place, name):
    run = parse(f" > number of parameters on {axes}model parallel rank {place}: 4096\n" + steps(1, 1))
    assert run.attempts[0].record.details.ranks == {name: {"parameters": 4096}}


@pytest.mark.parametrize(
    "runner",
    [
        "pdsh -S -w a,b export HF_TOKEN=hush; export X=--max_steps; cd /work; /opt/python3.10 -u -m deepspeed.launcher.launch",
        "mpirun -n 16 --mca btl ^openib -x PYTHONPATH=/opt/python3 /opt/python -u",
        "srun -n 16 --export=ALL,HF_TOKEN=hush python -u",
    ],
)
def test_deepspeeds_command_for_several_nodes_gives_only_the_jobs_flags(parse, runner):
    line = f"[2024-05-01 10:00:00,100] [INFO] [runner.py:568:main] cmd = {runner} train.py --max_steps '40' --bf16\n"
    assert parse(line).config == {"max_steps": 40, "total_steps": 40, "bf16": True}


@pytest.mark.parametrize(
    ("words", "config"),
    [
        (["a.py", "--note", "try --lr 9", "--x=a b", "--lr", "-1", "--go"], {"note": "try --lr 9", "x": "a b", "lr": -1, "go": True}),
        (["torchrun", "--nnodes=2", "--nproc-per-node", "4"], {"nnodes": 2, "nproc_per_node": 4, "world_size": 8}),
        (["bash", "-lc", "cd /work && python a.py --seed 3; echo done"], {"seed": 3}),
        (["bash", "-c", "python a.py --seed 3; python b.py --seed 4"], {}),
    ],
)  # fmt: skip
def test_the_flags_of_a_command_in_words(words, config):
    assert from_arguments(words) == config


def test_run_records_each_commands_flags_and_keeps_them(tmp_path, store):
    def start(output, *flags):
        write(tmp_path / "out", output)
        script = "print(open('out').read(), end='')"
        assert (
            cli(
                "run", "--run", "job", "--log", "job.log", "--", sys.executable, "-c", script, *flags, warm="job"
            ).stdout
            == output
        )

    def settings():
        keys = ("seq_length", "seed", "hf_token")
        return [[attempt.config.get(key) for key in keys] for attempt in store.run("job").attempts]

    first, second = steps(1, 2), header(seq_length=4096) + steps(1, 3)
    start(first, "--seq-length", "512", "--seed=1", "--hf-token", "hush-hush")
    start(second, "--seq-length", "1024", "--seed=2")
    assert settings() == [[512, 1, "***"], [4096, 2, "***"]]
    cli("ingest", "--again", "--run", "job", "job.log")
    assert settings() == [[512, 1, "***"], [4096, 2, "***"]]
    assert (tmp_path / "job.log").read_text() == first + second
    assert not any(b"hush-hush" in path.read_bytes() for path in store.path.rglob("*") if path.is_file())


def launcher(flags="", *, day="2024-05-21", node=0):
    info = f"[{day} 15:31:02,137] [INFO]"
    command = f"{info} [runner.py:568:main] cmd = /bin/python -u -m deepspeed.launcher.launch {flags} train.py\n"
    return command * (not node) + f"{info} [launch.py:151:main] nnodes=2, num_local_procs=2, node_rank={node}\n"


RECENT = launcher("--log_level=info", day="2026-01-05")
DICT = "{'loss': 2.5, 'learning_rate': 1e-05, 'epoch': 0.1}\n"
JOINED = "[2024-05-21 15:31:09,000] [INFO] [comm.py:637:init_distributed] cdb=None\n"
CRASH = 'Traceback (most recent call last):\n  File "/lib/transformers/trainer.py", line 9, in training_step\n'
ENGINES = {
    "a version that would have said so": (launcher() + DICT, True),
    "a crash in the first step": (launcher() + CRASH + "RuntimeError: CUDA out of memory.\n", True),
    "the Trainer's arguments": (RECENT + "deepspeed=None,\n" + DICT, True),
    "DDP's warning": (RECENT + "Warning: find_unused_parameters=True was specified in DDP constructor\n" + DICT, True),
    "a quiet version": (RECENT + DICT, False),
    "set in the script": (launcher() + JOINED + DICT, False),
    "a sign that comes late": (launcher() + DICT + JOINED, False),
    "the flag": (launcher("--deepspeed ds.json") + DICT, False),
    "another node's log": (launcher(node=1) + DICT, False),
    "not training yet": (launcher() + "deepspeed=None,\n", False),
    "no Trainer": (launcher() + "step 1 loss 2.5\n", False),
    "a script's own bar": (launcher() + "Epoch 1:  10%|█  | 1/10 [00:01<00:09,  1.00it/s]\n", False),
    "no launcher": ("deepspeed=None,\n" + DICT, False),
    "put right since": (launcher() + DICT + launcher() + JOINED + DICT, False),
}


@pytest.mark.parametrize("name", ENGINES)
def test_show_says_that_deepspeed_is_not_active_only_where_the_log_proves_it(parse, name):
    text, is_proven = ENGINES[name]
    summary = summarise(parse(text))
    for said in (notes(summary), summary_json(summary)["notes"]):
        assert any("not active" in note and "--deepspeed ds_config.json" in note for note in said) == is_proven


def test_a_real_trainer_on_a_quiet_deepspeed_raises_no_alarm_even_with_no_flag(tmp_path):
    quiet = re.sub(rb".*lr_schedules.*\n|--deepspeed", b"", case("huggingface-tqdm").read_bytes())
    assert not any("not active" in note for note in notes(summarise(read(write(tmp_path / "a.log", quiet)))))


def test_the_time_before_a_save_is_not_the_next_attempts(parse):
    said = "[INFO|trainer.py:1] 2025-04-12 {},000 >> {}\n"
    steps = (
        "\r 50%|█| 5/10 [00:05<00:05,  1.00it/s]\r" + " " * 40 + "\r{'loss': 1.0, 'learning_rate': 0.1, 'epoch': 0.5}\n"
    )
    banner, save = "***** Running training *****", "Saving model checkpoint to /out/checkpoint-5"
    run = parse(
        said.format("09:00:00", banner) + steps + said.format("09:20:00", save) + said.format("11:00:00", banner)
    )
    assert [story.start.hour for story in summarise(run).attempts] == [9, 11]
