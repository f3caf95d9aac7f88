"""The fleet: its figures against those worked out on paper, its hosts, periods and ways in."""

import json
import os
from datetime import datetime, timedelta

import pytest
from jobs import ingested
from support import START, append, header, step_line, steps, write
from typer.testing import CliRunner

import trainhub
from dashboards.markup import to_html
from dashboards.pages import fleet as page
from dashboards.server import create_app
from dashboards.state import State
from dashboards.view import View
from dashboards.visit import Visit
from hub.analysis import ledger
from hub.analysis.period import Period
from hub.errors import HubError, StoreUnwritable
from hub.ingest import lookup
from hub.ingest.task import Outcome
from trainhub.cli import app

approx = pytest.approx
CANCELLED = "slurmstepd: error: *** JOB 1 ON head CANCELLED AT {now:%Y-%m-%dT%H:%M:%S}"
LIMIT = CANCELLED + " DUE TO TIME LIMIT ***\n"
NODE = "srun: error: Node failure on {host}\n" + CANCELLED + " DUE TO NODE FAILURE ***\n"
DONE = "[after training is done] datetime: {now} \n"
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
ILLEGAL = "RuntimeError: CUDA error: an illegal memory access was encountered"


def at(minute):
    return START + timedelta(minutes=minute)


def job(folder, number, minute, first, last, end, *, gpus=60, save="/ckpt/big", tail=3, startup=6, **more):
    """Starts up for 6 minutes, makes a step a minute, and pauses 2 minutes to save at each 20th."""
    evaluates = more.get("evaluates", ())
    out = header(save=save, load=save, world_size=gpus) + f"[after megatron is initialized] datetime: {at(minute)} \n"
    out += f"  successfully loaded checkpoint from {save} at iteration {first - 1}\n" * (first > 1)
    minute += startup
    for step in range(first, last + 1):
        out += step_line(step, at=at(minute := minute + 1), ms=60_000)
        if step in evaluates:
            out += f" validation loss at iteration {step} | lm loss value: 2.0E+00 | lm loss PPL: 7.4E+00 | \n"
            minute += 5
        if step % 20 == 0:
            out += f"  successfully saved checkpoint from iteration {step} to {save}\n"
            minute += 2
    return write(folder / f"slurm-{number}.out", out + end.format(now=at(minute + tail), host="n7"))


def crash(folder, name, host, error):
    """A log with no clock."""
    lines = ["Traceback (most recent call last):", '  File "train.py", line 1, in <module>', error]
    own = step_line(1, clock=False, norm=sum(name.encode()))  # copies of one log would be one run
    return write(folder / f"{name}.log", own + "".join(f"{host}: {line}\n" for line in lines))


def printed(*arguments):
    done = CliRunner().invoke(app, ["fleet", *map(str, arguments)], catch_exceptions=False)
    return done.output


def costs(found):
    return {cause["kind"]: (cause["count"], cause["gpu_hours"], cause["down_hours"]) for cause in found["causes"]}


@pytest.fixture
def hub(store):
    return trainhub.open(store.path)


@pytest.fixture
def chain(work, store):
    """In minutes. On 60 GPUs a minute is a GPU-hour; the last job has 120, so its minutes count twice.

    job  begins  start-up  steps   saves   tail  ends              redone  wait after
    1      0        6      1-50    2 x 2    5     65  node failure   10      30
    2     95        6      41-85   2 x 2    3    153  time limit      5      12
    3    165        6      81-110  1 x 2    1    204  finished
    """
    job(work, 1, 0, 1, 50, NODE, tail=5)
    job(work, 2, 95, 41, 85, LIMIT)
    job(work, 3, 165, 81, 110, DONE, gpus=120, tail=1)
    ingested(store, work)


def test_a_chains_figures_are_those_worked_out_on_paper(chain, hub):
    found = hub.fleet()
    assert list(costs(found).items()) == [
        ("node_failure", (1, approx(10 + 5 + 6), approx(30 / 60))),  # redone + tail + the next start-up = 21
        ("time_limit", (1, approx(5 + 3 + 6 * 2), approx(12 / 60))),  # 20
    ]
    assert found["total_gpu_hours"] == approx(65 + 58 + 39 * 2)  # 201
    assert found["useful_gpu_hours"] == approx(40 + 40 + 30 * 2)  # 140
    assert found["lost_gpu_hours"] == approx(21 + 20)
    assert found["other_gpu_hours"] == approx((6 + 4) + 4 + (2 + 1) * 2)  # 20: the first start-up, saves, the end
    assert (found["attempts"], found["faults"], found["down_hours"]) == (3, 1, approx(42 / 60))
    # One fault in 65 + 58 + 39 = 162 minutes of running.
    assert found["mtbf"] == approx(
        {"faults": 1, "running_hours": 2.7, "hours": 2.7, "gpu_hours": 201, "few_faults": True}
    )
    # Work was cut short twice, so M = 81, and the best interval is sqrt(2 x 2 x 81) = 18 minutes. A minute of work
    # takes M (e^((T + save) / M) - 1) / T: 81 x 0.312069 / 20 = 1.26388 now, and 81 x 0.280068 / 18 = 1.26031 then,
    # which is 0.2825% less. With a last save before the limit, M = 162 and the best is sqrt(2 x 2 x 162) = 25.5.
    (advice,) = found["checkpoints"]
    assert (advice["run"], advice["save_s"], advice["interval_steps"], advice["interruptions"]) == ("big", 120, 20, 2)
    assert (advice["suggested_s"], advice["suggested_steps"]) == (approx(18 * 60), 18)
    assert (advice["saved_hours"], advice["saved_gpu_hours"]) == approx((0.002825 * 2.7, 0.002825 * 201), rel=1e-3)
    assert (advice["redone_at_limits_gpu_hours"], advice["suggested_steps_with_last_save"]) == (approx(5), 25)
    assert [(host["host"], host["failures"], host["runs"]) for host in found["hosts"]] == [("n7", 1, ["slurm-1"])]
    assert found["notes"] == []


def test_the_command_reads_well_and_its_json_is_the_apis(chain, hub):
    said = printed()
    for words in ("201: useful 140 (69.7%) · lost 41.0 (20.4%)", "rough: from only 1 fault", "  --exclude=n7\n"):
        assert words in said
    assert "Keep the interval: the best is about every 18 steps (18 min)." in said
    assert json.loads(printed("--json")) == hub.fleet()
    assert "Nothing ran in this period" in printed("--since", "7d")


def test_the_attempts_table_holds_each_job_once(chain, hub):
    columns = "run, chain, attempt, job_id, cause, host, gpus, useful_s, redone_s, down_s, startup_s, lost_gpu_hours"
    assert hub.sql(f"select {columns} from attempts where chain = 'big'").to_numpy(na_value=None).tolist() == [
        ["slurm-1", "big", 1, "1", "node_failure", "n7", 60, 2400, 600, 0, 360, 21],
        ["slurm-2", "big", 1, "2", "time_limit", None, 60, 2400, 300, 1800, 360, 20],
        ["slurm-3", "big", 1, "3", None, None, 120, 1800, 0, 720, 360, 0],
    ]


def test_a_job_counts_once_however_it_is_named(chain, hub, work):
    whole = hub.fleet()
    for references in (["big"], ["b*"], ["slurm-*"], [work], ["big", "slurm-2", work / "slurm-1.out"]):
        assert hub.fleet(*references) == whole
    assert costs(hub.fleet("slurm-2")) == {"time_limit": costs(whole)["time_limit"]}
    with pytest.raises(HubError, match="nowhere"):
        hub.fleet("nowhere")


def test_periods_that_meet_add_up_and_an_ending_belongs_to_one(chain, hub):
    before, after, whole = hub.fleet(until=at(124)), hub.fleet(since=at(124)), hub.fleet()  # halfway through job 2
    assert (list(costs(before)), list(costs(after))) == (["node_failure"], ["time_limit"])
    assert before["useful_gpu_hours"] == approx(40 + 40 / 2)
    for key in ("total_gpu_hours", "lost_gpu_hours", "down_hours", "faults"):
        assert before[key] + after[key] == approx(whole[key])
    assert "edge cuts 1 attempt" in before["notes"][0]
    assert (hub.fleet(until=at(65))["faults"], hub.fleet(since=at(65))["faults"]) == (0, 1)


def test_times_dates_and_spans():
    now = datetime(2026, 3, 10, 12)
    assert Period.parse("7d", "90m", now) == Period(datetime(2026, 3, 3, 12), datetime(2026, 3, 10, 10, 30))
    assert Period.parse("2026-03-01", "2026-03-01 14:30") == Period(datetime(2026, 3, 1), datetime(2026, 3, 1, 14, 30))
    assert Period.parse("2026-03-01T00:00Z", "").since == datetime.fromtimestamp(1772323200)
    for bad in ("soon", "2026-13-01", "7", "9" * 30 + "d", "3months"):
        with pytest.raises(HubError, match="is not a time"):
            Period.parse(bad, None)
    with pytest.raises(HubError, match="is empty"):
        Period.parse("1d", "2d")


def test_a_failure_with_no_clock_or_no_gpu_count_is_counted_and_has_no_hours(work, hub):
    os.utime(crash(work, "a", "n1", ECC), (at(0).timestamp(),) * 2)
    write(work / "b.log", steps(1, 5) + LIMIT.format(now=at(1)))
    found = hub.fleet(work)
    assert costs(found) == {"gpu_hardware": (1, None, None), "time_limit": (1, None, 0)}
    assert (found["total_gpu_hours"], found["faults"], found["mtbf"]["hours"]) == (None, 1, None)
    assert "leave out 2 of 2 attempts: 1 with no clock, 1 with no GPU count" in printed()
    assert (hub.fleet(since=at(-1))["faults"], hub.fleet(since=at(0.5))["faults"]) == (1, 0)
    assert "file's time stands in" in printed("--since", at(-1))
    assert hub.sql("select count(lost_gpu_hours) from attempts").iloc[0, 0] == 0


def test_a_log_that_just_ends_and_a_job_that_hangs_before_its_first_step(work, hub):
    job(work, 1, 0, 1, 25, "")
    job(work, 2, 40, 21, 20, NODE, startup=0, tail=50)
    job(work, 3, 90, 21, 30, "")
    found = hub.fleet(work)
    # Of job 2's 50 minutes, a usual start-up is the doing of job 1.
    assert costs(found) == {"node_failure": (1, approx(44 + 6), 0), "stopped": (1, approx(5 + 6), approx(7 / 60))}
    assert (found["faults"], found["total_gpu_hours"]) == (1, approx(33 + 50 + 16))
    assert found["checkpoints"][0]["interruptions"] == 1  # no work was at stake in job 2


def test_a_finished_job_that_is_run_again_has_lost_nothing_by_that(work, tmp_path, hub):
    parts = [(1, 0, 1, 25, LIMIT), (2, 40, 21, 30, DONE), (3, 100, 1, 10, DONE)]
    found = hub.fleet(write(work / "twice.log", "".join(job(tmp_path, *part).read_text() for part in parts)))
    assert costs(found) == {"time_limit": (1, approx(5 + 3 + 6), approx(4 / 60))}
    assert found["useful_gpu_hours"] == approx(30 + 10)


def test_a_finished_job_that_is_resumed_from_earlier_was_rewound(work, hub):
    job(work, 1, 0, 1, 25, DONE)
    job(work, 2, 40, 21, 30, DONE)
    assert costs(found := hub.fleet(work)) == {"rewound": (1, approx(5 + 3 + 6), approx(4 / 60))}
    assert found["faults"] == 0


@pytest.mark.parametrize(
    ("evaluates", "save_s", "is_mixed"),
    [((20,), 120, False), ((10, 20, 30, 40, 60), 120, False), ((20, 40, 60), 420, True)],
)
def test_an_evaluation_is_no_part_of_a_saves_cost_where_the_log_tells_them_apart(
    work, hub, evaluates, save_s, is_mixed
):
    job(work, 1, 0, 1, 45, NODE, evaluates=evaluates)
    job(work, 2, 200, 41, 65, DONE, evaluates=evaluates)
    (advice,) = hub.fleet(work)["checkpoints"]
    assert (advice["save_s"], advice["save_includes_evaluation"]) == (save_s, is_mixed)
    assert ("to gain an estimated" in printed()) == is_mixed  # a dearer save should be rarer


def test_a_time_limit_that_finds_the_work_saved_is_no_interruption(work, hub):
    job(work, 1, 0, 1, 40, LIMIT)
    job(work, 2, 200, 41, 65, DONE)
    (advice,) = hub.fleet(work)["checkpoints"]
    assert (advice["interruptions"], advice["suggested_steps"], advice["saved_hours"]) == (0, None, None)


def test_only_hosts_that_the_evidence_blames_are_excluded(work, hub):
    crashes = [
        ("ecc-1", ECC),
        ("ecc-1.cluster.local", ECC),
        ("twice-1", ILLEGAL),
        ("twice-1", ILLEGAL),
        ("once-1", ILLEGAL),
        ("oom-1", "torch.OutOfMemoryError: CUDA out of memory."),
        ("bug-1", "KeyError: 'text'"),
        ("waiter-1", "RuntimeError: Watchdog caught collective operation timeout"),
        ("10.0.0.7", ECC),
    ]
    for number, (host, error) in enumerate(crashes):
        crash(work / str(number), f"job{number}", host, error)
    write(work / "flag.log", steps(1, 3) + "srun: error: Node failure on --wrap\n")
    found = hub.fleet(work)
    assert found["faults"] == 10
    hosts = {host["host"]: host["failures"] for host in found["hosts"]}
    assert hosts == {"ecc-1": 2, "twice-1": 2, "once-1": 1, "10.0.0.7": 1, "--wrap": 1}
    assert list(hosts.values()) == sorted(hosts.values(), reverse=True)
    assert (found["exclude"], found["exclude_flag"]) == (["ecc-1", "twice-1"], "--exclude=ecc-1,twice-1")
    assert "--wrap is not in the list" in printed()


def test_an_error_recurs_when_only_its_numbers_and_paths_differ(work, hub):
    errors = ["ValueError: <b>row</b> 12 of /data/a", "ValueError: <b>row</b> 7 of /data/b", "ValueError: no rows"]
    for number, error in enumerate(errors):
        crash(work / str(number), f"job{number}", "n1", error)
    (again,) = hub.fleet(work)["recurring"]
    assert (again["kind"], again["count"], len(again["runs"])) == ("exception", 2, 2)


@pytest.mark.parametrize("files", ["*/*.parquet", "manifests/*.json"])
def test_a_damaged_run_is_named_and_stops_nothing(chain, store, hub, work, files):
    for path in store.folder("slurm-3").glob(files):
        path.write_bytes(b"broken")
    for references in ([], ["slurm-*"], [work]):
        found = hub.fleet(*references)
        assert (found["damaged"], found["attempts"]) == (["slurm-3"], 2)
        assert costs(found)["node_failure"][1] == approx(21)
    assert "slurm-3 is left out" in printed()
    with pytest.warns(UserWarning, match="slurm-3"):
        assert len(hub.sql("select * from attempts")) == 2


def test_unsaved_steps_are_lost_only_once_they_are_redone(work, hub):
    job(work, 1, 0, 1, 25, NODE)
    assert costs(found := hub.fleet(work)) == {"node_failure": (1, approx(3), 0)}
    assert "count as useful until" in found["notes"][0]
    job(work, 2, 40, 21, 30, DONE)
    assert costs(found := hub.fleet(work))["node_failure"][1] == approx(5 + 3 + 6) and not found["notes"]


def test_a_sum_that_lacks_an_attempt_says_at_least(chain, work):
    write(work / "bare.log", steps(1, 3, clock=False, loss=9) + "srun: error: Node failure on n7\n")
    assert printed(work).count("≥ 21.0") == 2  # as a cause, and as one that recurs


def test_a_log_is_counted_when_the_store_cannot_be_written(work, hub, monkeypatch):
    monkeypatch.setattr(lookup, "ingest_job", lambda *_, **__: Outcome(errors=[StoreUnwritable("full")]))
    log = job(work, 1, 0, 1, 25, NODE)
    assert costs(hub.fleet(log, log)) == {"node_failure": (1, approx(3), 0)}


def test_the_route(chain, store, hub, work):
    get = create_app(store).test_client().get
    assert get("/api/fleet").json == hub.fleet()
    assert get(f"/api/fleet?run=slurm-2&since={at(124)}").json == hub.fleet("slurm-2", since=at(124))
    statuses = [get(f"/api/fleet?{query}").status_code for query in ("since=soon", "run=nowhere", f"run={work}")]
    assert statuses == [400, 404, 404]


def test_the_page_reads_again_only_what_has_changed(chain, store, work, monkeypatch):
    ingested(store, log := write(work / "other.log", header() + steps(1, 5, loss=9)))
    monkeypatch.setattr(ledger, "_SHARE_OF_THE_TIME", 0)
    state, read, account_of = State(store), [], ledger.account_of
    news = page.news(Visit(state, View()))
    monkeypatch.setattr(ledger, "account_of", lambda name, *a, **k: read.append(name) or account_of(name, *a, **k))
    assert "--exclude=n7" in to_html(page.panels(state, View()))
    assert (page.news(Visit(state, View())), read) == (news, [])
    append(log, steps(6, 9, loss=9))
    ingested(store, log)
    assert page.news(Visit(state, View())) != news and read == ["other"]
    assert "soon is not a time" in to_html(page.panels(state, View(since="soon")))
