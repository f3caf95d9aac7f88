"""`send`, `send.pyz` and `run --to` as real processes, against a real hub."""

import json
import os
import random
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
import urllib.request

import pytest
from sending import TOKEN, Wire, copies_of, send_all
from support import (
    TRAINHUB,
    append,
    cli,
    column,
    free_port,
    get,
    has_step,
    header,
    refusal,
    step_line,
    steps,
    until,
    write,
)

from hub.ingest.copy_process import CopyProcess
from hub.ingest.format_choice import FormatChoice


@pytest.fixture(autouse=True)
def token(own_folder):
    os.environ["TRAINHUB_WRITE_TOKEN"] = TOKEN


def test_kill_9_at_both_ends_leaves_each_step_once_and_the_copy_equal_to_the_log(serve, spawn, store, work):
    port, log, chance = free_port(), write(work / "train.log", header()), random.Random(0)
    command = [*TRAINHUB, "send", work, "--to", serve("--port", port), "--origin", "node"]
    sender, done, written = spawn(*command), threading.Event(), []

    def train():
        while not done.wait(0.002):
            line = step_line(len(written) + 1)
            append(log, line[:100]), append(log, line[100:])
            written.append(line)

    (job := threading.Thread(target=train)).start()
    try:
        for turn in range(6):
            held = sum(map(len, copies_of(store, log)))
            until(lambda held=held: sum(map(len, copies_of(store, log))) > held)
            time.sleep(chance.uniform(0, 0.25))
            victim = serve.process if turn % 2 else sender
            victim.kill(), victim.wait()
            if turn % 2:
                serve("--port", port)
            else:
                sender = spawn(*command)
    finally:
        done.set(), job.join()
    until(lambda: has_step(store, "node/train", len(written)))
    assert column(store.run("node/train"), "step", superseded=True) == list(range(1, len(written) + 1))
    append(log, "the last words")
    sender.terminate()
    assert sender.wait(30) == 0 and copies_of(store, log) == [log.read_bytes()]


def test_send_pyz_on_python_39_behind_nginx_with_tls_and_a_prefix(
    serve, nginx, python39, openssl, store, work, tmp_path
):
    own = ["-subj", "/CN=hub", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key.pem", "-out", "cert.pem"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    subprocess.run([openssl, "req", "-x509", *key, *own], check=True, capture_output=True)
    hub, port = serve("--token", "read", "--url-prefix", "/team/hub").removesuffix("/team/hub"), free_port()
    tls = f"listen 127.0.0.1:{port} ssl; ssl_certificate {tmp_path}/cert.pem; ssl_certificate_key {tmp_path}/key.pem;"
    nginx(f"server {{ {tls} location /team/hub/ {{ proxy_pass {hub}; }} }}")
    url, trusting = f"https://127.0.0.1:{port}/team/hub", ssl.create_default_context(cafile="cert.pem")
    until(lambda: get(f"http://127.0.0.1:{port}/")[0])
    asked = urllib.request.Request(f"{url}/send.pyz", headers={"Authorization": f"Bearer {TOKEN}"})
    write(tmp_path / "send.pyz", urllib.request.urlopen(asked, context=trusting).read())
    # It packs to more than the 1 MiB that nginx takes at once.
    log = write(
        work / "train.log", steps(1, 20) + random.Random(0).randbytes(1 << 20).hex("\n", 50) + "\n" + steps(21, 30)
    )

    def send(to=url, **environment):
        command = [*python39, "send.pyz", work, "--to", to, "--origin", "节点", "--once", "--token-file", "token"]
        return subprocess.run(command, env={"no_proxy": "*"} | environment, capture_output=True, encoding="utf-8")

    write(tmp_path / "token", f"\ufeff{TOKEN}\r\n")
    assert "is not trusted" in send().stderr
    assert "check the URL and its prefix" in send(url.removesuffix("/hub"), SSL_CERT_FILE="cert.pem").stderr
    sent = send(SSL_CERT_FILE="cert.pem")
    assert (sent.returncode, sent.stderr) == (0, f"trainhub: Sent 2 MiB of 1 file to {url} as 节点.\n")
    assert copies_of(store, log, "节点") == [log.read_bytes()]
    until(lambda: has_step(store, "节点/train", 30))


def test_once_says_what_went_wrong(serve, store, work, monkeypatch):
    log, url = (
        write(work / "train.log", steps(1, 5)),
        serve("--token", "read", "--max-origin-files", 1, work, "--run", "own"),
    )
    once = ["--to", url, "--once", "--origin", "node"]
    assert "does not exist" in refusal("send", work / "other.log", *once)
    assert "cannot be an origin" in refusal("send", log, *once, "--origin", "a/b")
    assert "takes the hub's address" in refusal("send", log, "--to", "hub:8050")
    assert "sesame" not in refusal("send", log, "--to", "http://me:sesame@127.0.0.1:1")
    assert "unrecognized arguments" in cli("send", log, *once, "--token", TOKEN, code=2).stderr
    for given, words in (
        ("", "needs the hub's write token"),
        ("read", "needs the write token"),
        ("x", "not the hub's"),
    ):
        with monkeypatch.context() as changed:
            changed.setenv("TRAINHUB_WRITE_TOKEN", given)
            assert words in refusal("send", log, *once)
    cli("send", log, *once)
    said = cli("send", log, write(work / "b.log", steps(6, 7)), *once, code=1).stderr
    assert "b.log is not sent. The origin node is at the hub's limit of 1 file" in said
    until(lambda: has_step(store, "node/train", 5) and has_step(store, "own", 7))


def job(first, last, code, before=""):
    script = f"import os, sys\n{before}\nfor step in range({first}, {last + 1}): print('step', step, 'loss', 9 / step)\nsys.exit({code})"
    return ["--", sys.executable, "-c", script]


def exit_codes(store, name):
    return [attempt.record.end.exit_code for attempt in store.run(name).attempts] if name in store else None


def test_run_to_delivers_each_jobs_output_flags_and_exit_code_with_no_store(serve, store, work, tmp_path):
    os.environ["TMPDIR"] = str(tmp_path)
    to = ["run", "--to", serve(), "--origin", "pod"]
    for code in (3, 0):  # the same bytes, but another job
        ran = cli(*to, "--run", "exp/a", *job(1, 3, code), "--lr", "0.1", "--api-key", "sesame", code=code, cwd=work)
        assert ran.stdout.count("loss") == 3
    cli(*to, "--log", "mute.log", *job(1, 0, 4), code=4, cwd=work)
    cli(*to, "--log", "gone.log", *job(1, 5, 0, "os.unlink('gone.log')"), cwd=work)
    expected = {"pod/exp/a": [3, 0], "pod/mute": [4], "pod/gone": [0]}
    until(lambda: {name: exit_codes(store, name) for name in expected} == expected)
    assert store.run("pod/exp/a").config == {"lr": 0.1, "api_key": "***"}
    assert column(store.run("pod/gone"), "step") == [1, 2, 3, 4, 5]
    assert not any(b"sesame" in path.read_bytes() for path in store.path.rglob("*") if path.is_file())
    assert sorted(os.listdir(work)) == ["gone.log", "mute.log"]


def test_a_frozen_hub_holds_up_no_job_and_a_later_send_delivers_the_exit_code(serve, spawn, store, work):
    url, log = serve(), work / "job.log"
    serve.process.send_signal(signal.SIGSTOP)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    wrapper = spawn(
        *TRAINHUB, "run", "--to", url, "--origin", "pod", "--run", "big", "--log", log, *job(1, 20_000, 5), **options
    )
    assert [wrapper.stdout.readline() for _ in range(20_000)][-1].startswith(b"step 20000 ")
    note = work / ".job.log.job"
    until(lambda: note.exists() and len(json.loads(note.read_text())["launches"]) == 2)
    for pid in map(int, open(f"/proc/{wrapper.pid}/task/{wrapper.pid}/children").read().split()):  # noqa: SIM115
        os.kill(pid, signal.SIGKILL)
    assert wrapper.wait(30) == 5
    serve.process.send_signal(signal.SIGCONT)
    cli("send", log, "--to", url, "--origin", "pod", "--once")
    until(lambda: exit_codes(store, "pod/big") == [5])
    assert store.names() == ["pod/big"] and store.run("pod/big").last_step == 20_000
    assert "already" in cli("send", log, "--to", url, "--origin", "pod", "--once").stderr


def test_a_bad_option_costs_the_job_nothing(work):
    ran = cli("run", "--to", "nowhere", "--store", "s", "--log", work / "a.log", *job(1, 2, 7), code=7)
    assert "--store has no effect with --to" in ran.stderr and "The job goes on" in ran.stderr
    assert ran.stdout == (work / "a.log").read_text() != ""


def test_a_stopped_sender_outlives_its_folder_and_does_not_wait_for_a_hub_that_hangs(spawn, work):
    log = write(work / "out" / "train.log", steps(1, 5))
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        quick = "import sys, hub.send.command as c; c._LAST_WORDS_S = 0; sys.exit(c.main('send', sys.argv[1:]))"
        to = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        (work / "here").mkdir()
        sender = spawn(sys.executable, "-c", quick, "../out", "--to", to, cwd=work / "here", stderr=subprocess.PIPE)
        with deaf.accept()[0]:
            (work / "here").rmdir()
        with deaf.accept()[0]:
            sender.terminate()
            assert sender.wait(15) == 1
    assert f"we are up to {log.stat().st_size / 1024:.1f} KiB behind" in sender.stderr.read().decode()


@pytest.mark.parametrize("module", ["hub.ingest.job_sending", "trainhub.__main__, hub.send.command"])
def test_a_sender_loads_no_package(module):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True)
    assert {"pyarrow", "numpy", "typer", "msgspec"}.isdisjoint(loaded.split())


def test_the_reader_of_copies_is_started_again_if_it_dies(store, work):
    said, log = [], write(work / "train.log", steps(1, 5))
    reader = CopyProcess(store, FormatChoice(), print, list)
    reader._warn = said.append
    reader.keep_up()
    assert reader._running is None  # until something has been sent
    try:
        for last in (6, 7):
            append(log, step_line(last))
            send_all(Wire(store).sender(log))
            reader._started -= 5
            reader.keep_up()
            until(lambda last=last: has_step(store, "node/train", last))
            process = reader._running[0]
            process.kill(), process.join()
    finally:
        reader.finish()
    assert said == ["The reader of sent logs ended with code -9; it is started again."]
