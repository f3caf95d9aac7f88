"""What is sent, what the hub makes of it, and what it shows of a sender. Both ends are in this process."""

import gzip
import json
import lzma
import os
import random
import time
from unittest import mock

import jobs
import pytest
from sending import Wire, copies_of, copy_of, send_all
from support import SAMPLES, append, cli, column, header, reading, refusal, step_line, steps, store_logs, write

from hub.alerts.rules import Memory, news
from hub.analysis.overview import overview
from hub.analysis.summary import summarise
from hub.send import outgoing, sender
from hub.send.job_note import JobNote, write_note
from hub.sources.families import log_of_run
from hub.store.folder import Store
from hub.words.listings import listing
from hub.words.summary import summary_json


@pytest.fixture
def wire(store):
    made = Wire(store)
    yield made
    made.watcher.close()


def sent_files(store, folder):
    mirror = copy_of(store, folder)
    return sorted(str(path.relative_to(mirror)) for path in mirror.rglob("*") if path.is_file())


def later(seconds):
    return mock.patch.object(time, "time", lambda real=time.time: real() + seconds)


def test_a_sent_folder_gives_the_runs_and_chains_that_it_gives_at_home(wire, store, tmp_path):
    folders = [SAMPLES / name for name in ("chain", "qwen-sft", "real")]
    jobs.ingested(home := Store(tmp_path / "home"), *folders)
    assert wire.send(*folders) == []
    assert store.names() == [f"node/{name}" for name in home.names()]
    assert list(jobs.table(store)) == [f"node/{name}" for name in jobs.table(home)]
    for name in home.names():
        here, there = reading(home.run(name)), reading(store.run(f"node/{name}"))
        assert repr([here["steps"], here["events"], here["config"]]) == repr([there["steps"], there["events"], there["config"]])  # fmt: skip
    assert wire.warned == []


def test_weights_data_and_other_text_stay_at_home(wire, store, work):
    noise = random.Random(0).randbytes(50_000)
    write(work / "train.log", steps(1, 5))
    jobs.state(work / "checkpoint-10", 10)
    jobs.events(work / "runs", 0, 5, 10)
    write(work / "config.json", '{"hidden_size": 64}')
    write(work / "output", "step 1 loss 2.5\nstep 2 loss 2.4\n".encode("utf-16"))
    (work / "latest.log").symlink_to("train.log")
    os.mkfifo(work / "pipe.log")
    for name in ("checkpoint-10/optimizer.pt", "model.safetensors", "model.weights", "core.log", "train.py", ".env"):
        write(work / name, noise)
    write(work / "shard.gz", gzip.compress(noise))
    write(work / "credentials.json", '{"key": "sesame"}')
    with mock.patch.object(outgoing, "_HOLE_PATIENCE_S", -1):
        assert wire.send(work) == []
    events = next(work.glob("runs/*")).relative_to(work)
    assert sent_files(store, work) == ["checkpoint-10/trainer_state.json", "config.json", "output", str(events), "train.log"]  # fmt: skip
    write(work / "secrets.yaml", "step: sesame")
    wire.send(work / "model.safetensors", work / "model.weights", work / "secrets.yaml")
    assert sorted(wire.said) == [
        "work/model.safetensors is not sent, since it is named like weights.",
        "work/model.weights is not sent, since it is binary.",
        "work/secrets.yaml is not sent, since its name is that of code, notes or results.",
    ]
    assert len(sent_files(store, work)) == 5


def test_a_data_set_is_given_up_after_its_beginning_and_a_long_log_is_not(wire, store, work):
    data = write(work / "train.jsonl", '{"text": "one step at a time, and no loss of words"}\n' * 100_000)
    log = write(work / "output.txt", steps(1, 13_000))
    assert wire.send(work) == []
    assert 2 << 20 <= copy_of(store, data).stat().st_size < 3 << 20 < log.stat().st_size
    assert copies_of(store, log) == [log.read_bytes()] and store.names() == ["node/output"]
    assert sum(map(len, wire.requests)) < wire.carried / 10


def test_rotating_packing_and_purging_cost_no_byte_twice(wire, store, work):
    parts = [header() + steps(1, 30), steps(31, 60), steps(61, 90), steps(91, 95)]
    write(work / "train.log.2.xz", lzma.compress(parts[0].encode()))
    write(work / "train.log.1", parts[1])
    log = write(work / "train.log", parts[2][:6000])
    wire.send(log)
    append(log, parts[2][6000:])
    (work / "train.log.2.xz").unlink()
    write(work / "train.log.2.gz", gzip.compress(parts[1].encode()))
    log.rename(work / "train.log.1")
    write(log, parts[3])
    assert wire.send(work) == []
    assert copies_of(store, log) == [part.encode() for part in parts] and wire.carried == len("".join(parts))
    assert column(store.run("node/train"), "step") == list(range(1, 96)) and len(store.run("node/train").attempts) == 1


def test_a_copytruncate_that_lost_lines_and_a_file_that_is_older_than_the_hubs(wire, store, work):
    wire.send(log := write(work / "train.log", steps(11, 40)))
    write(work / "train.log.1", steps(11, 35))
    wire.send(write(log, steps(41, 70)))
    assert copies_of(store, log) == [steps(11, 40).encode(), steps(41, 70).encode()]
    write(work / "train.log.2", steps(1, 10))
    append(log, steps(71, 72))
    wire.send(log)
    assert "train.log.2 is not sent, since the hub has later parts" in wire.said[0]
    assert column(store.run("node/train"), "step") == list(range(11, 73))


def test_the_end_of_a_log_that_was_renamed_is_sent(wire, store, work):
    send_all(running := wire.sender(log := write(work / "train.log", steps(1, 30))))
    append(log, steps(31, 32))
    log.rename(work / "first try")
    write(log, header() + steps(1, 2, loss=9))
    send_all(running)
    assert copies_of(store, log) == [(work / "first try").read_bytes(), log.read_bytes()]


def test_a_document_or_a_status_file_is_replaced_and_an_overwritten_log_is_kept(wire, store, work):
    for last in (10, 20, 30):
        state = jobs.state(work / "out", last)
        write(work / "progress.txt", f"at step {last}\n")
        write(work / "train.log", header(seed=last) + steps(1, 3, loss=last))
        wire.send(work)
    assert [len(copies_of(store, path)) for path in (work / "progress.txt", work / "train.log")] == [1, 3]
    assert copies_of(store, state) == [state.read_bytes()] and store.run("node/out").last_step == 30
    assert column(store.run("node/train"), "attempt", superseded=True) == [1] * 3 + [2] * 3 + [3] * 3


def test_a_hole_that_nfs_has_yet_to_fill_is_waited_for(wire, store, work):
    whole = steps(1, 30).encode()
    running = wire.sender(log := write(work / "train.log", whole[:5000] + b"\0" * 100 + whole[5100:]))
    for _ in range(5):
        running.look(at_all=True), running.send()
    assert copies_of(store, log) == [whole[:5000]]
    write(log, whole + b"\0\0\n")
    with mock.patch.object(outgoing, "_HOLE_PATIENCE_S", -1):
        send_all(running)
    assert copies_of(store, log) == [whole + b"\0\0\n"]


def test_files_of_one_name_and_the_same_bytes_from_two_origins_are_runs_of_their_own(wire, store, work):
    first, second = (write(work / name / "train.log", steps(1, 20, loss=len(name))) for name in ("a", "bb"))
    store_logs(store, first)
    wire.send(first), wire.send(second), wire.send(first, origin="节点")
    losses = {name: column(store.run(name), "loss")[0] for name in store.names()}
    assert losses == {"train": 1, "node/train": 1, "node/bb/train": 2, "节点/train": 1}


def test_a_name_that_is_not_utf8(wire, store, work):
    log = write(work / os.fsdecode("实验一号训练日志.log".encode("gbk")), steps(1, 5))
    assert wire.send(work) == [] and copies_of(store, log) == [log.read_bytes()]
    assert [store.run(name).last_step for name in store.names()] == [5]


def test_another_machine_waits_for_a_name_that_is_in_use(wire, store, work):
    send_all(wire.sender(log := write(work / "train.log", steps(1, 30))))
    write(log, steps(1, 30, loss=9))
    with mock.patch.object(sender, "this_machine", lambda: "another"):
        other = wire.sender(log)
    assert "give each its own --origin" in send_all(other)[0] and len(copies_of(store, log)) == 1
    with later(21):
        assert send_all(other) == [] and len(copies_of(store, log)) == 2


def test_only_lines_that_came_as_they_were_written_get_a_time(wire, store, work):
    log = write(work / "train.log", steps(1, 3, clock=False))
    os.utime(log, (time.time() - 7200,) * 2)
    send_all(running := wire.sender(log))
    wire.read()
    assert overview(store.run("node/train")).status() == "stopped"
    assert copy_of(store, log).stat().st_mtime == pytest.approx(log.stat().st_mtime, abs=5)
    for step, waited_s in ((4, 0), (5, 60), (6, 0)):
        append(log, step_line(step, clock=False))
        running.look(at_all=True)
        running.logs[str(log)].waiting_since -= waited_s
        send_all(running)
        wire.read()
    timed = [stamp is not None for stamp in column(store.run("node/train"), "timestamp")]
    assert timed == [False, False, False, True, False, True]


@pytest.fixture
def live(wire, store, work):
    """A sender whose job has been seen to advance."""
    send_all(running := wire.sender(log := write(work / "train.log", header() + steps(1, 3, clock=False))))
    wire.read()
    append(log, step_line(4, clock=False))
    send_all(running)
    wire.read()
    return running


def shown(store):
    listed = listing(overview(store.run("node/train")))
    return listed.status, listed.shown_status


def test_a_silent_sender_is_neither_a_stall_nor_an_end(live, store):
    def told():
        return [alert.kind for alert in news(overview(store.run("node/train")), Memory())]

    assert shown(store) == ("running", "running") and "sender" not in listing(overview(store.run("node/train"))).as_json()  # fmt: skip
    with later(30):
        assert shown(store) == ("running", "sender silent") and told() == []
    with later(600):
        assert shown(store) == ("stopped", "sender silent") and told() == ["sender"]
        said = summary_json(summarise(store.run("node/train")))
        assert (said["sender"]["origin"], said["sender"]["state"], said["eta_s"]) == ("node", "silent", None)
        assert "has been silent since" in said["notes"][0]
        live._told = 0
        live.send()
        assert shown(store) == ("stalled", "stalled") and told() == ["stall"]
        live.leave()
        assert shown(store) == ("stopped", "stopped") and told() == []


def test_a_sender_says_how_far_behind_it_is_at_both_ends(live, wire, store, work):
    append(work / "train.log", "x" * 3071 + "\n")
    wire.loses = "request"
    waits = []
    for _ in range(7):
        live.look(at_all=True), live.send()
        waits.append(live._retry_at - time.monotonic())
    assert waits[0] < 0.25 and 3 < waits[4] < 4 and waits[5] + 0.1 >= 6 and waits[6] < 8
    assert wire.said == ["http://hub cannot be reached (connection refused). We are 3 KiB behind, for 1 s. Trying again."]  # fmt: skip
    wire.loses = None
    wire.inbox._mirrors["node"][0].limits = type(wire.limits)(100, 100)
    live.logs[str(work / "train.log")].waiting_since -= 60
    assert "limit of 100 bytes (--max-origin-gib)" in send_all(live)[0]
    live._told = 0
    live.send()
    assert shown(store) == ("running", "sender behind")
    assert "is 3 KiB behind" in cli("show", "node/train").stdout
    wire.inbox._mirrors["node"][0].limits = wire.limits
    send_all(live), live.send()
    assert shown(store) == ("running", "running") and wire.said[-1] == "Caught up."


def test_rm_takes_the_copy_and_frees_the_origins_room(store, work):
    wire = Wire(store, files=5)
    jobs.state(work / "a" / "checkpoint-10", 10), jobs.state(work / "a" / "checkpoint-20", 20, total=20)
    write(work / "b.log.1", steps(1, 5)), write(work / "b.log", steps(6, 9)), write(work / "c.log", steps(1, 5, loss=1))
    assert wire.send(jobs.aged(work)) == []
    new = write(work / "d.log", steps(1, 5, loss=2))
    assert "limit of 5 files (--max-origin-files)" in wire.send(new)[0]
    assert "Removed node/a, with its copy of 2 files (" in cli("rm", "node/a", "node/b").stderr
    assert sent_files(store, work) == ["c.log"] and len(list(work.rglob("*.*"))) == 6
    wire.inbox._mirrors["node"][0]._counted -= 1
    assert wire.send(new) == [] and store.names() == ["node/c", "node/d"]
    assert [warning for warning in wire.warned if "limit" not in warning] == []
    wire.watcher.close()


def test_rm_leaves_a_local_log_that_only_looks_sent_and_a_table_that_another_run_reads(wire, store, work):
    own = write(work / "sent" / "node" / "mirror" / "x.log", steps(1, 5))
    table = "Step,a - train/loss,b - train/loss\n" + "".join(f"{step},{1 / step},{2 / step}\n" for step in range(1, 9))
    export = write(work / "wandb_export.csv", table)
    name = store_logs(store, own).name
    wire.send(export)
    wire.watcher.close()
    cli("rm", name, "node/a")
    assert own.exists() and copy_of(store, export).exists() and store.names() == ["node/b"]
    cli("rm", "node/b")
    assert not copy_of(store, export).exists()


def test_a_removed_run_comes_back_whole_if_its_log_grows(live, wire, store, work):
    wire.watcher.close()
    cli("rm", "node/train")
    wire.restart()
    assert send_all(live) == [] and not copy_of(store, work).exists()
    append(work / "train.log", step_line(5, clock=False))
    send_all(live), wire.read()
    assert json.loads(cli("show", "node/train", "--json").stdout)["last_step"] == 5
    assert copies_of(store, work / "train.log") == [(work / "train.log").read_bytes()]


def test_an_old_file_that_is_damaged_or_unreadable_is_named_and_holds_up_nothing(wire, store, work):
    packed = gzip.compress(steps(1, 3000).encode())
    write(work / "train.log.4.gz", packed[: len(packed) // 2]), write(work / "train.log.3.bz2", "garbage")
    (work / "train.log.2").symlink_to("train.log.2")
    log = write(work / "train.log", steps(3011, 3012))
    assert send_all(running := wire.sender(log)) == []
    assert sorted(running.missed) == [
        "work/train.log.2 is not sent, since it cannot be read (too many levels of symbolic links).",
        "work/train.log.3.bz2 is a damaged archive, so not all of it can be sent.",
        "work/train.log.4.gz is a damaged archive, so not all of it can be sent.",
    ]
    held = copies_of(store, log)
    assert len(held) == 2 and steps(1, 3000).encode().startswith(held[0]) and held[1] == log.read_bytes()
    (work / "train.log.2").unlink()
    write(work / "train.log.2", steps(3001, 3010))
    send_all(again := wire.sender(log))
    assert copies_of(store, log) == held and any("hub has later parts" in words for words in again.missed)


def test_bytes_that_are_gone_before_the_hub_is_back_are_counted(live, wire, work):
    wire.loses = "request"
    append(work / "train.log", "x" * 2047 + "\n")
    live.look(at_all=True), live.send()
    (work / "train.log").unlink()
    wire.loses = None
    send_all(live)
    assert live.missed == {"At least 2 KiB of work/train.log was gone before it could be sent."}


def test_any_rotated_file_may_grow_and_a_link_is_seen_through_a_linked_folder(wire, store, work, tmp_path):
    files = [write(work / f"train.log.{number}", steps(1, 20, loss=number)) for number in (3, 2, 1)]
    write(work / "other.log", steps(1, 5))
    (work / "latest.log").symlink_to("other.log"), (tmp_path / "link").symlink_to(work)
    send_all(running := wire.sender(tmp_path / "link"))
    append(files[0], step_line(21))
    running.scan(), running.send()
    assert copies_of(store, tmp_path / "link" / "train.log") == [file.read_bytes() for file in files]
    assert not copy_of(store, tmp_path / "link" / "latest.log").exists()


def test_rm_takes_a_run_that_the_hub_holds_once_its_sender_has_gone(live, store, work):
    assert "stop its sender on node first" in refusal("rm", "node/train")
    live.leave()
    cli("rm", "node/train")
    assert store.names() == [] and not copy_of(store, work).exists()


@pytest.mark.parametrize("names", [["rank8", "rank16"], ["../x", "/a%2Fb/", "."], ["实验/一", "trainer_state"]])
def test_the_name_that_a_job_is_given_is_the_name_of_its_run(wire, store, work, names):
    for number, name in enumerate(names):
        log = write(work / f"{number}.log", steps(1, 20, loss=number + 1))
        write_note(str(log), JobNote(name, f"job {number}"))
        wire.send(log)
    assert set(store.names()) == {f"node/{name}" for name in names}


def test_an_earlier_job_of_a_run_is_not_sent_twice(wire, store, work):
    logs = [write(work / f"{number}.log", steps(1, 20, loss=number)) for number in (1, 2)]
    for log in logs:
        write_note(str(log), JobNote("big", str(log)))
        wire.send(log)
    append(logs[0], step_line(21))
    wire.send(logs[0]), wire.send(logs[1])
    assert copies_of(store, log_of_run("big")) == [log.read_bytes() for log in logs]


def test_pods_that_resume_from_one_another_are_a_chain(wire, store, work):
    for number in (0, 1):
        wire.send(
            jobs.slurm_job(work / str(number), 100 + number, number, 20 * number + 1, 20 * number + 25),
            origin=f"pod-{number}",
        )
    assert list(jobs.table(store).values()) == [["pod-0/slurm-100", "pod-1/slurm-101"]]
