"""The log view's server: pages, line numbers, search and errors."""

import gzip
import math
import random
import time

import flask
import pytest
from support import SAMPLES, append, header, step_line, steps, store_logs, write

from dashboards import log_routes
from dashboards.log_routes import add_log_routes
from dashboards.state import State
from hub.sources import line_index, log_pages, log_search
from hub.sources.excerpts import log_around
from hub.sources.line_index import LineIndex
from hub.sources.log_errors import says_error
from hub.sources.log_pages import Pager
from hub.sources.log_text import MARGIN, WIDTH, LogText
from hub.sources.streams import open_log
from hub.store.manifest import Cursor, Source
from hub.store.reader import Run

END = 2**53
SECRET = "Zq8vLm2Xw9Rt4Kp7"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
TRACEBACK = f'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n    step()\n{OOM}\n'


def frame(count):
    return f"{count:3d}%|██   | {count}/100 [00:01<00:09,  9.00it/s]"


def mess(rng):
    """Some bytes of a log, and the texts that each of their lines shows."""
    word = f"w{rng.randrange(10**6)}"
    frames = "".join(f"\r{frame(count)}" for count in range(1, 31))
    return rng.choice(
        [
            (f"{word} plain\n".encode(), [[f"{word} plain"]]),
            (f"{word}\r\n".encode(), [[word]]),
            (b"\n\r\n \r \n", [[""], [""], [""]]),
            (f"\x1b[31m{word[:3]}\x1b[0m{word[3:]}\n".encode(), [[word]]),
            (f"损失 {word}\n".encode(), [[f"损失 {word}"]]),
            (f"模型保存 {word}\n".encode("gbk"), [[f"模型保存 {word}"]]),
            (f"{frames}\n".encode(), [[frame(30)]]),
            (f"{frames}\r{' ' * 40}\r{word}\n".encode(), [[frame(30), word]]),
            (f"\r{frame(1)}\x1b[A\n\r{frame(2)}\x1b[A\n{word}\n".encode(), [[], [frame(2)], [word]]),
            (f"one\rtwo {word}\n".encode(), [["one", f"two {word}"]]),
            (f"lost{chr(0) * 300}{word}\n".encode(), [["", word]]),
            (f"{word} {'long ' * 150}end\n".encode(), [[f"{word} {'long ' * 150}end"]]),
            (f"api_key:\n\n    {SECRET}\n".encode(), [["api_key:"], [""], ["    ***"]]),
        ]
    )


@pytest.mark.parametrize("seed", range(6))
def test_paging_either_way_gives_each_line_once_with_its_number(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(log_pages, "PAGE_ROWS", rng.choice([1, 3, 20]))
    monkeypatch.setattr(log_pages, "PAGE_BYTES", rng.choice([37, 200, 3000]))
    monkeypatch.setattr(log_search, "BLOCK", rng.choice([301, 5000]))
    monkeypatch.setattr(line_index, "_STRIDE", 997)
    parts = [(b"first\n", [["first"]]), *(mess(rng) for _ in range(50)), (b"unfinished", [["unfinished"]])]
    lines = [texts for _, some in parts for texts in some]
    expected = [(number, text) for number, texts in enumerate(lines, 1) for text in texts]
    path = write(tmp_path / "messy.log", b"".join(raw for raw, _ in parts))
    source = Source(1, str(path), "", 0, cursor=Cursor(1))
    with open_log(str(path)) as stream:
        text = LogText(stream, source)
        pager = Pager(text, LineIndex(Run(None), source), math.inf)
        backwards, at = [], text.size
        while at:
            page = pager.before(at)
            backwards, at = page.rows + backwards, page.start
        forwards = []
        while at < text.size:
            page = pager.after(at)
            forwards, at = forwards + page.rows, page.stop
        assert [(row.number, row.text) for row in forwards] == expected
        assert backwards == forwards
        for row in rng.sample([row for row in forwards if row.text], 5):
            assert pager.around_line(row.number).cited == next(r.offset for r in forwards if r.number == row.number)
            words = row.text[-9:]
            holders, wanted = [r.offset for r in forwards if words in r.text], log_search.containing(words.upper())
            assert log_search.find(text, wanted, 0, END, math.inf).found == holders[0]
            assert log_search.find(text, wanted, END, 0, math.inf).found == holders[-1]


@pytest.fixture
def view(store, monkeypatch):
    """Stores logs as a run, and returns a function that asks the routes about it."""
    monkeypatch.setattr(log_routes, "_TICK_S", 1e-6)

    def open_view(*paths, run="job"):
        if paths:
            store_logs(store, *paths, run=run)
        add_log_routes(server := flask.Flask(__name__), State(store))

        def ask(route, status=200, **params):
            response = server.test_client().get(f"/_log/{route}", query_string={"run": run} | params)
            assert response.status_code == status, response.text
            return response.json

        return ask

    return open_view


def cited(page):
    return [(row["number"], row["text"]) for row in page["rows"] if row.get("cited")]


def find(ask, start=0, to=END, **params):
    return ask("find", **{"from": start, "to": to}, **params)


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("train.log", str.encode),
        ("train.log.gz", lambda text: gzip.compress(text.encode())),
        ("wide.log", lambda text: text.encode("utf-16")),
        ("gbk.log", lambda text: text.encode("gbk")),
    ],
)
def test_rows_lines_and_searches_lead_to_the_lines_that_the_run_cites(name, encode, view, tmp_path):
    text = header() + steps(1, 30) + "保存模型 Done\n" + steps(31, 40) + "the end"
    ask, lines = view(write(tmp_path / name, encode(text))), text.split("\n")
    assert cited(ask("page", row=9)) == cited(ask("page", line=15)) == [(15, lines[14])]
    assert cited(ask("page", line=15, offset=3)) == [(15, lines[14])]  # a link whose number was edited
    assert cited(ask("page", offset=find(ask, text="模型 dONE")["found"])) == [(36, "保存模型 Done")]
    assert [(row["number"], row["text"]) for row in ask("page")["rows"]] == list(enumerate(lines, 1))
    assert ask("page", line=48)["note"] == "This file has only 47 lines."


def test_a_search_cannot_confirm_a_secret(view, tmp_path):
    ask = view(write(tmp_path / "a.log", f"HF_TOKEN={SECRET}\nrun --password \\\n  {SECRET}\n" + steps(1, 3)))
    for guess in (SECRET[:4], f"TOKEN={SECRET[0]}", SECRET):
        assert find(ask, text=guess) == find(ask, text="wrong guess")
        assert find(ask, text=guess)["found"] is None
    assert find(ask, text="token=***")["found"] == 0
    assert not any(SECRET[-4:] in str(ask("page", after=offset)) for offset in range(0, 64, 3))


def test_long_work_goes_on_in_steps(view, tmp_path, monkeypatch):
    log = write(tmp_path / "a.log", steps(1, 3) + "filler\n" * 3000 + "needle\n")
    ask = view(log)
    monkeypatch.setattr(log_routes, "_STEP_S", -1)
    monkeypatch.setattr(log_search, "BLOCK", 4000)
    monkeypatch.setattr(line_index, "_STRIDE", 4000)
    with open_log(str(log)) as stream:
        text, wanted = LogText(stream, Source(1, "", "", 0, cursor=Cursor(1))), log_search.containing("needle")
        assert log_search.find(text, wanted, 100, END, time.monotonic()) == log_search.Step(None, 4100)
    replies = [ask("page", line=3004) for _ in range(6)]
    counted = [reply["counted"] for reply in replies[:-1]]
    assert counted == sorted(set(counted)) and cited(replies[-1]) == [(3004, "needle")]


def test_stored_rows_spare_the_count_from_the_top(store, tmp_path, monkeypatch):
    run = store_logs(store, log := write(tmp_path / "a.log", header() + steps(1, 400)))
    for name, value in {"_STRIDE": 4000, "_WORTH_COUNTING": 4000, "_ROW_STRIDE": 10}.items():
        monkeypatch.setattr(line_index, name, value)
    with open_log(str(log)) as stream:
        text, lengths = LogText(stream, source := run.manifest.sources[0]), []
        text.read = lambda start, stop, read=text.read: lengths.append(stop - start) or read(start, stop)
        offset = LineIndex(run, source).start_of(text, 305, math.inf)
        assert offset == len(header() + steps(1, 299))
        assert LineIndex(run, source).line_at(text, offset, math.inf) == 305
    assert sum(lengths) <= 8000


def test_a_cut_is_marked_and_the_next_line_follows(view, store, tmp_path):
    ask = view(write(tmp_path / "a.log", steps(1, 2) + "汉" * MARGIN + "\nnext\n"))
    long = ask("page", after=0)["rows"][2]
    assert (long["text"], long["cut"]) == ("汉" * WIDTH, True)
    assert [(row["number"], row["text"]) for row in ask("page", after=long["offset"] + 1)["rows"]] == [(4, "next")]
    assert log_around(store.run("job"), 1, 0, 1)[2].text[-1] == "…"


def test_a_frame_that_a_row_cites_is_shown(view, tmp_path):
    ask = view(write(tmp_path / "a.log", steps(1, 2) + f"{frame(1)}\r{frame(2)}\r{frame(3)}\n"))
    page = ask("page", line=3, offset=len(steps(1, 2)))
    assert cited(page) == [(3, frame(1))] and [row["text"] for row in page["rows"][3:]] == [frame(3)]


ERRORS = [
    "[rank3]: Traceback (most recent call last):",
    "ValueError: bad shape",
    "torch.distributed.DistBackendError",
    "2025-01-01 12:00:00 ERROR failed to save",
    "srun: error: node7: task 3: Killed",
    "{'loss': nan, 'epoch': 0.1}",
    "grad is NaN in layer 3",
    "CUDA error: 700 illegal address",
    "number of nan iterations:   2 |",
    "level=error msg=lost",
    "发生错误",
]
NO_ERRORS = [
    "  error_injection_rate ............ 0",
    "  check_for_nan_in_loss_and_grad .. True",
    "  log_level ....................... error",
    "TORCH_NCCL_ASYNC_ERROR_HANDLING=1",
    "#SBATCH --error=logs/error.log --log_level error",
    "(TaskRunner pid=7)      'truncation': 'error',",
    "python -m verl.trainer.main_ppo data.truncation=error data.shuffle=True",
    "{'error': None, 'on_error': 'raise'}",
    "epoch 3 error: 0.031, mean squared error 0.2",
    "number of nan iterations:   0 |",
    "nanotron on a banana",
    '  File "/lib/elastic/errors/error.py", line 3, in wrapper',
]


def test_errors_are_jumped_to_and_settings_are_not(view, tmp_path):
    assert [line for line in ERRORS + NO_ERRORS if says_error(line)] == ERRORS
    filler = "." * 5000 + "\n"  # so that each is found by its own words
    ask = view(write(tmp_path / "a.log", "".join(f"{line}\n{filler}" for line in NO_ERRORS + ERRORS) + steps(1, 2)))
    data, found, at = (tmp_path / "a.log").read_bytes(), [], -1
    while (at := find(ask, at + 1)["found"]) is not None:
        found.append(data[at:].partition(b"\n")[0].decode())
    assert found == ERRORS


def test_a_failure_event_is_an_error_whatever_it_says(view, tmp_path):
    ask = view(write(tmp_path / "a.log", steps(1, 30) + step_line(31, math.inf)))
    assert [row["number"] for row in ask("page")["rows"] if row.get("error")] == [31]
    assert find(ask, END, 0)["found"] == len(steps(1, 30))


def test_a_log_shows_what_was_added_but_not_what_replaced_it(view, tmp_path):
    ask = view(log := write(tmp_path / "a.log", steps(1, 5) + TRACEBACK))
    stop = ask("page")["stop"]
    append(log, "more\n")
    assert ask("page", after=stop)["rows"] == [{"offset": stop, "number": 10, "text": "more"}]
    write(log, "private\n" * 999)
    assert cited(ask("page")) == [(9, OOM)] and "were stored with the run" in ask("page")["note"]
    assert cited(ask("page", line=8)) == [(8, "    step()")]
    assert ask("page", line=500)["rows"] == [] and "is gone" in ask("page", line=500)["note"]
    assert "is gone" in find(ask, text="private", status=404)["error"]


def test_the_files_of_a_chain_and_of_a_folder(view, store):
    store_logs(store, SAMPLES / "chain")
    ask = view(run=State(store).chain_of("slurm-51007").name)
    files = ask("files")["files"]
    assert {file["name"] for file in files} == {path.name for path in (SAMPLES / "chain").iterdir()}
    assert ask("page")["path"].endswith("slurm-51010.out")
    assert all(ask("page", source=file["source"])["path"].endswith(file["name"]) for file in files)
    ask = view(SAMPLES / "qwen-sft", run="sft")
    binary = next(file["source"] for file in ask("files")["files"] if file["binary"])
    assert ask("page", source=binary)["note"] == "This is a binary file, which has no text to show."
    assert ask("page")["path"].endswith("train.log")


def test_bad_arguments_get_a_sentence(view, tmp_path):
    ask = view(write(tmp_path / "a.log", steps(1, 3)))
    for params in ({"run": ""}, {"line": 0}, {"line": "x"}, {"after": -1}, {"offset": "9" * 30}, {"row": "١"}):
        assert ask("page", 400, **params)["error"]
    for params in ({"run": "other"}, {"source": 7}, {"source": "../a.log"}, {"row": 99}):
        assert ask("page", 404, **params)["error"]
    assert ask("find", 400)["error"] and find(ask, text="x" * 1001, status=400)["error"]
    assert find(ask, text="(\\E[\0")["found"] is None
    assert ask("page", after=END)["rows"] == []
