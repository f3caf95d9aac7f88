"""A JSON file that is one array: a job's step records, or data that lies beside them."""

import json

import pytest
from jobs import console, exact, ingested, state
from support import column, read, write

from parsers.documents.trainer_state import TrainerStateReader
from parsers.readers import kind_of


def history(tmp_path, last, seed=0):
    """The records of a state's `log_history`."""
    state(tmp_path / "scratch", last, seed)
    return json.loads((tmp_path / "scratch" / "trainer_state.json").read_text())["log_history"]


def dump(path, records, indent=2):
    return write(path, json.dumps(records, indent=indent))


@pytest.mark.parametrize("indent", [None, 2])
def test_a_dumped_log_history_reads_as_the_state_does(tmp_path, indent):
    first = {"eval_loss": 9.0, "eval_runtime": 1.5, "epoch": 0, "step": 0}
    summary = {"train_runtime": 50.0, "train_loss": 3.0, "epoch": 1.0, "step": 100}
    records = [first, *history(tmp_path, 100), summary]
    run = read(dump(tmp_path / "history.json", records, indent))
    expected = read(dump(tmp_path / "trainer_state.json", {"log_history": records}))
    for name in ("step", "loss", "lr", "eval_loss", "extra"):
        assert column(run, name) == column(expected, name)
    assert (run.format, run.last_step, run.attempts[-1].record.end.finished) == ("huggingface", 100, True)


def test_a_scripts_own_records_are_read_by_their_words_in_any_pieces(tmp_path):
    records = [{"iter": n, "train_loss": 4 - n / 8, "val_loss": 5.0, "lr": 0.1, "phase": "warm"} for n in (1, 2, 3)]
    run = read(path := dump(tmp_path / "curve.json", records))
    assert (run.format, column(run, "loss"), column(run, "eval_loss")) == ("generic", [3.875, 3.75, 3.625], [5] * 3)
    reader, rows = TrainerStateReader(), []
    for line in path.read_bytes().splitlines(keepends=True):
        rows += reader.feed(line).rows
        reader = TrainerStateReader(reader.save())
    assert [row["loss"] for row in rows + reader.ending().rows] == column(run, "loss")


DATA = {
    "prompts": lambda n: {"prompt": "What is the loss at step 3?", "answer": n},
    "predictions": lambda n: {"step": n, "loss": 0.5, "prediction": "yes"},
    "examples": lambda n: {"id": n, "step": 500, "loss": n / 7},
    "tokens": lambda n: {"step": n, "loss": 0.5, "ids": [1, 2]},
    "scores": lambda n: {"step": n, "eval_loss": 0.5, "accuracy": 0.9},
    "rollouts": lambda n: {"step": n, "loss": 0.5, "lr": 0.1, "answer": "because " * 9},
}


@pytest.mark.parametrize("indent", [None, 2])
def test_arrays_of_data_make_no_run(tmp_path, store, indent):
    for name, record in DATA.items():
        path = dump(tmp_path / "work" / f"{name}.json", list(map(record, range(1, 20))), indent)
        assert kind_of(path.read_bytes(), str(path)) == "console"  # which is given up after its beginning
    dump(tmp_path / "work" / "last.json", [{"step": 100, "loss": 0.5}], indent)
    dump(tmp_path / "work" / "history.json", history(tmp_path, 100), indent)
    assert ingested(store, tmp_path / "work").runs == ["history"]


@pytest.mark.parametrize("beside", ["out", "out/checkpoint-50", "out/checkpoints/checkpoint-50", "console", "both"])
def test_a_history_joins_the_other_files_of_its_job(tmp_path, store, beside):
    work = tmp_path / "work"
    dump(work / "out" / "history.json", history(tmp_path, 100))
    dump(work / "other" / "history.json", history(tmp_path, 100, seed=1))
    if beside in ("console", "both"):
        write(work / "train.log", console(5, 100))
    if beside != "console":
        state(work / beside.replace("both", "out"), 50 if "50" in beside else 100)
    ingested(store, work)
    (name,) = set(store.names()) - {"other/history"}
    run = store.run(name)
    assert len(run.attempts) == 1
    assert column(run, "loss") == [exact(step) for step in range(5, 101, 5)]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_history_that_is_written_anew_stays_one_run(tmp_path, store, indent):
    for last in (10, 50, 100):
        dump(tmp_path / "work" / "history.json", history(tmp_path, last), indent)
        ingested(store, tmp_path / "work")
    (name,) = store.names()
    assert (len(store.run(name).attempts), column(store.run(name), "step")) == (1, list(range(5, 101, 5)))


def test_histories_in_one_folder_that_share_only_their_first_loss_stay_apart(tmp_path, store):
    for seed in (0, 1):
        dump(tmp_path / "work" / f"{seed}.json", history(tmp_path, 5) + history(tmp_path, 100, seed)[1:])
    assert sorted(ingested(store, tmp_path / "work").runs) == ["0", "1"]
