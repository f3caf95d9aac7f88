"""A real DeepSpeed job, killed and resumed under `trainhub run`. Opt-in: see docs/development.md."""

import json
import os
import subprocess

import psutil
import pytest
from support import FIXTURES, TRAINHUB, column, free_port, until

ON_CPU = {"DS_ACCELERATOR": "cpu", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}


@pytest.mark.training
def test_a_killed_and_resumed_job_has_the_losses_of_its_own_state(tmp_path, store, spawn):
    def start():
        launcher = (os.environ["TRAINHUB_TRAINING_PYTHON"], "-m", "torch.distributed.run", "--nproc_per_node=2")
        job = (
            *launcher,
            "--master_addr=127.0.0.1",
            f"--master_port={free_port()}",
            FIXTURES / "train_on_cpu.py",
            "out",
        )
        return spawn(*TRAINHUB, "run", "--run", "job", "--", *job, env=os.environ | ON_CPU, stdin=subprocess.DEVNULL)

    first = start()
    until(lambda: first.poll() is not None or ("job" in store and (store.run("job").last_step or 0) >= 90), 300)
    for process in psutil.Process(first.pid).children(recursive=True):
        if str(FIXTURES / "train_on_cpu.py") in process.cmdline():
            process.kill()
    assert first.wait(60) != 0
    assert start().wait(300) == 0

    history = json.loads((tmp_path / "out" / "trainer_state.json").read_text())["log_history"]
    run, expected = store.run("job"), {entry["step"]: entry["loss"] for entry in history if "loss" in entry}
    assert len(expected) == 40
    assert dict(zip(column(run, "step"), column(run, "loss"), strict=True)) == pytest.approx(expected, rel=1e-3)
    assert len(run.attempts) == 2 and any(column(run, "superseded", superseded=True))
