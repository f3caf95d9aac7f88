"""`watch` and `run` as real processes."""

import contextlib
import os
import pty
import random
import select
import signal
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest
from support import (
    TRAINHUB,
    append,
    cause_of,
    cli,
    column,
    free_port,
    has_step,
    header,
    loaded,
    refusal,
    step_line,
    steps,
    until,
    write,
)

from hub.analysis.overview import overview
from hub.words.listings import listing

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def python(script):
    return sys.executable, "-c", script


def test_kill_9_at_any_instant_ends_with_each_step_stored_once(tmp_path, store, spawn):
    log, chance, written = write(tmp_path / "train.log", header()), random.Random(5), 0
    for _ in range(6):
        watcher, stamp = spawn(*TRAINHUB, "watch", log, "--poll", 0.01), store.stamp("train")
        deadline = None
        while deadline is None or time.monotonic() < deadline:
            line, cut = step_line(written := written + 1), chance.randrange(300)
            append(log, line[:cut])
            time.sleep(0.002)
            append(log, line[cut:])
            deadline = deadline or (time.monotonic() + chance.random() / 2 if store.stamp("train") != stamp else None)
            assert watcher.poll() is None
        watcher.kill()
        os.waitid(os.P_PID, watcher.pid, os.WEXITED | os.WNOWAIT)  # not reaped: a zombie's lock is taken over too
    watcher = spawn(*TRAINHUB, "watch", log)
    until(lambda: has_step(store, "train", written) and store.stamp("train") != stamp)
    append(log, step_line(written + 1))
    until(lambda: has_step(store, "train", written + 1))
    append(log, step_line(written + 2))
    watcher.terminate()
    assert watcher.wait(30) == 0
    assert list(pd.read_parquet(store.folder("train") / "parquet").step) == list(range(1, written + 3))


def test_logs_that_appear_later_are_followed_and_a_bad_one_stops_no_other(tmp_path, store, spawn):
    folder = write(tmp_path / "logs" / "binary.log", bytes(range(256)) * 20).parent
    (folder / "loop.log").symlink_to("loop.log")
    watcher = spawn(*TRAINHUB, "watch", folder, tmp_path / "later" / "*.out", stderr=subprocess.PIPE, text=True)
    assert "Waiting for" in watcher.stderr.readline()
    write(folder / "new" / "a.log", steps(1, 2))
    log = write(tmp_path / "later" / "b.out", "step 1 loss 2.5\n")
    until(lambda: has_step(store, "new/a", 2) and has_step(store, "b", 1))
    append(log, "step 2 loss 2.4\nstep 3 loss 2.")
    until(lambda: has_step(store, "b", 2))
    watcher.send_signal(signal.SIGINT)
    watcher.wait(30)
    said = watcher.stderr.read()  # `communicate` would miss what `readline` has buffered
    assert (watcher.returncode, said.count("loop.log cannot be read"), store.run("b").last_step) == (0, 1, 2)
    assert len(said.splitlines()) <= 4
    assert column(store.run("b"), "timestamp")[-1] is not None


def test_a_store_that_cannot_be_written_is_caught_up_with_later(tmp_path, store, spawn):
    log = write(tmp_path / "train.log", header() + steps(1, 3))
    watcher = spawn(*TRAINHUB, "watch", log, stderr=subprocess.PIPE, text=True)
    until((store.folder("train") / "manifest.spare").exists)  # the last write of the first reading
    limit = psutil.Process(watcher.pid).rlimit
    limit(psutil.RLIMIT_FSIZE, (0, psutil.RLIM_INFINITY))  # every write fails, even root's
    append(log, steps(4, 6))
    next(line for line in watcher.stderr if "cannot be written" in line)
    log.write_text(header() + loaded(6) + steps(7, 8))  # what was read meanwhile exists only in memory now
    limit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)
    until(lambda: has_step(store, "train", 8))
    assert column(store.run("train"), "step", superseded=True) == list(range(1, 9))


def test_a_second_sidecar_is_told_who_holds_the_run_while_show_and_set_still_work(tmp_path, store, spawn):
    log = write(tmp_path / "train.log", steps(1, 3))
    first = spawn(*TRAINHUB, "watch", log)
    until(lambda: has_step(store, "train", 3))
    for command in (("watch", log), ("rm", "train")):
        assert f"process {first.pid} on" in refusal(*command)
    cli("set", "train", "note=hello")
    assert "note: hello" in cli("show", log).stdout


def test_on_a_terminal_watch_shows_a_table(tmp_path, spawn):
    screen, terminal = pty.openpty()
    spawn(
        *TRAINHUB,
        "watch",
        write(tmp_path / "train.log", header() + steps(1, 3)),
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    )
    shown = bytearray()
    until(lambda: select.select([screen], [], [], 1)[0] and (shown.extend(os.read(screen, 4096)) or b"32.8k" in shown))
    assert b"tokens/s" in shown and b"3 / 100,000" in shown


def test_run_passes_output_through_byte_for_byte_and_stores_it(tmp_path, store):
    out = (
        b"\xff\rbar\x1b[A\n" + b"".join(b"step %d loss 2.5\n" % step for step in range(1, 2001)) + b"step 2001 loss 1.5"
    )
    write(tmp_path / "out", out)
    write(tmp_path / "hub" / "__init__.py", "raise SystemExit('shadowed')")
    script = "import os, sys; os.write(2, os.environ['PYTHONUNBUFFERED'].encode() + b'\\n'); sys.stdout.buffer.write(open('out', 'rb').read()); sys.exit(3)"
    command = [TRAINHUB[0], "-P", *TRAINHUB[1:], "run", "--run", "job", "--log", "job.log", "--", *python(script)]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONUNBUFFERED": ""}, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (3, out, b"1\n")
    assert (tmp_path / "job.log").read_bytes().replace(b"1\n", b"", 1).endswith(out[-1000:])
    run = store.run("job")
    assert column(run, "step") == list(range(1, 2002)) and None not in column(run, "timestamp")
    assert "code 3" in cause_of(run).message


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM, signal.SIGINT])
def test_run_forwards_signals(store, spawn, number):
    script = f"import signal, sys, time; signal.signal({int(number)}, lambda *_: sys.exit(print('step 2 loss 1.0'))); print('step 1 loss 2.0'); time.sleep(60)"
    process = spawn(*TRAINHUB, "run", "--run", "job", "--", *python(script), **PIPES)
    process.stdout.readline()
    process.send_signal(number)
    assert process.wait(60) == 0
    listed = listing(overview(store.run("job"))).as_json()
    assert (listed["last_step"], listed["status"]) == (2, "finished")


@pytest.mark.parametrize("harm", [signal.SIGKILL, signal.SIGSTOP])
def test_a_crashed_or_frozen_hub_neither_blocks_nor_ends_the_job(store, spawn, harm):
    script = "import sys; print('step 1 loss 2.0'); input(); print('x' * 80_000 + ('\\n' + 'x' * 99) * 50_000 + '\\nstep 2 loss 1.0'); sys.exit(7)"
    process = spawn(*TRAINHUB, "run", "--run", "job", "--", *python(script), stdin=subprocess.PIPE, **PIPES)
    until(lambda: has_step(store, "job", 1))
    hub = next(child for child in psutil.Process(process.pid).children() if "watch" in child.cmdline())
    hub.send_signal(harm)
    try:
        process.stdin.write(b"\n")
        process.stdin.flush()
        assert next(line for line in process.stdout if b"step 2" in line)
        if harm == signal.SIGSTOP:
            hub.resume()
        assert process.wait(60) == 7
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            hub.kill()
    assert column(store.run("job"), "step", superseded=True) == [1, 2]


def test_a_broken_store_and_log_cost_the_job_nothing(tmp_path):
    blocked = write(tmp_path / "file", "")
    done = cli("run", "--store", blocked / "store", "--log", blocked / "a.log", "--", *python("print('step 1 loss 2')"))
    assert done.stdout == "step 1 loss 2\n" and "the job goes on" in done.stderr


def test_a_bad_option_costs_neither_the_job_nor_its_rows(store):
    options = ("--run", "job", "--notify", "http://", "--formats", "missing.toml")
    done = cli("run", *options, "--", *python("print('step 1 loss 2')"), warm="job")
    assert done.stderr.count("go on without it") == 2 and has_step(store, "job", 1)


def test_an_alert_address_from_the_environment_stays_off_the_command_line(store, spawn, monkeypatch):
    monkeypatch.setenv("TRAINHUB_NOTIFY", f"http://127.0.0.1:{free_port()}/secret")
    process = spawn(
        *TRAINHUB, "run", "--run", "job", "--", *python("print('step 1 loss 2'); input()"), stdin=subprocess.PIPE
    )
    until(lambda: has_step(store, "job", 1) and list(store.folder("job").glob("alerts-*")))
    assert not any("secret" in " ".join(child.cmdline()) for child in psutil.Process(process.pid).children())


def test_a_job_killed_by_a_signal_gives_the_shells_code(store):
    cli(
        "run",
        "--run",
        "job",
        "--",
        *python("import os; print('step 1 loss 2'); os.kill(os.getpid(), 9)"),
        code=137,
        warm="job",
    )
    assert cause_of(store.run("job")).kind == "sigkill"


@pytest.mark.parametrize("log", [(), ("--log", "job.log")])
def test_each_command_is_an_attempt_with_its_exit_code_whatever_it_prints(store, log):
    scripts = {"printf 'step 1 loss 2'; exit 3": 3, "echo step 2 loss 1": 0, "echo not found; exit 127": 127}
    for script, code in scripts.items():
        cli("run", "--run", "job", *log, "--", "sh", "-c", script, code=code, warm="job")
    for _ in range(2):
        run = store.run("job")
        assert [attempt.record.end.exit_code for attempt in run.attempts] == [3, 0, 127]
        assert column(run, "attempt") == [1, 2] and "code 127" in cause_of(run).message
        cli("ingest", "--again", run.manifest.sources[0].path)


def test_a_command_that_fails_without_a_word_is_a_failed_run(store):
    cli("run", "--run", "job", "--", "false", code=1, warm="job")
    assert overview(store.run("job")).status() == "failed"


def test_watch_as_the_end_of_a_pipe(store):
    text = steps(1, 50, clock=False)
    assert cli("watch", "-", "--run", "piped", input=text).stdout == text
    assert len(list(filter(None, column(store.run("piped"), "timestamp")))) == 50


@pytest.mark.parametrize("loader", ["true", "false"])
def test_a_running_tensorboard_follows_a_rewind_and_a_restart_of_the_sidecar(tmp_path, spawn, tensorboard, loader):
    log = write(tmp_path / "train.log", header() + steps(1, 5, loss=3))
    command = (*TRAINHUB, "watch", log, "--tensorboard", tmp_path / "tb")
    watcher, points = spawn(*command), tensorboard(tmp_path / "tb", f"--load_fast={loader}")

    def shows(losses):
        return until(
            lambda: [point[1:] for point in points("train")] == [[step, loss] for step, loss in enumerate(losses, 1)],
            60,
        )

    assert shows([3] * 5)
    append(log, steps(6, 8, loss=3))
    assert shows([3] * 8)
    append(log, header() + loaded(4) + steps(5, 6, loss=2))
    assert shows([3] * 4 + [2] * 2)
    watcher.kill()
    watcher.wait()
    append(log, steps(7, 7, loss=1))
    spawn(*command)
    assert shows([3] * 4 + [2] * 2 + [1])
