"""A source remembers its formats: no command reads on without one, and a new or changed one reads from the start."""

import json

import pytest
from support import append, cause_of, cli, column, plugin, steps, store_logs, write

from hub.errors import FormatLacking
from hub.ingest.format_choice import FormatChoice
from hub.ingest.once import ingest

ACME = """
[[format]]
name = "acme"
pattern = 'tick (?P<step>\\d+) xent (?P<loss>\\S+)'
samples = [{ line = "tick 1 xent 2.5", expect = { step = 1 } }]
"""


def ticks(first, last):
    return "".join(f"tick {step} xent {step}.5\n" for step in range(first, last + 1))


@pytest.fixture
def acme(tmp_path):
    return write(tmp_path / "acme.toml", ACME)


def test_a_command_that_lacks_a_format_leaves_the_log_unread_and_says_what_to_supply(tmp_path, store, acme):
    log = write(tmp_path / "train.log", ticks(1, 3))
    cli("ingest", log, "--formats", acme)
    assert cli("show", log).stderr == ""
    append(log, ticks(4, 6))
    shown = cli("show", log)
    append(log, ticks(7, 9))
    cli("ingest", log, "--formats", acme)
    assert column(store.run("train"), "step", superseded=True) == list(range(1, 10))
    assert "step 3" in shown.stdout and f"--formats {acme}" in shown.stderr


def test_a_format_that_is_added_in_mid_run_reads_the_earlier_steps_too(tmp_path, store, acme):
    log = write(tmp_path / "train.log", "".join(f"tick {n} xent {n}.5 (step {n}, loss 9)\n" for n in (1, 2, 3)))
    cli("ingest", log)
    append(log, ticks(4, 6))
    cli("ingest", log, "--formats", acme)
    assert column(store.run("train"), "loss", superseded=True) == [1.5, 2.5, 3.5, 4.5, 5.5, 6.5]


def refused(store, *paths, only=None):
    (error,) = ingest(list(map(str, paths)), store, FormatChoice.load(only)).errors
    assert isinstance(error, FormatLacking)
    return str(error)


def readings(run):
    return [source.readings for source in run.manifest.sources]


def test_a_changed_format_reads_its_log_again_and_a_new_sample_does_not(tmp_path, store, acme):
    log = write(tmp_path / "train.log", ticks(1, 2))
    store_logs(store, log, formats=[acme])
    write(acme, ACME.replace("tick 1 xent", "tick 1 xent 1 or"))
    assert readings(store_logs(store, log, formats=[acme])) == [1]
    write(acme, ACME + "scale = { loss = 2 }")
    assert column(store_logs(store, log, formats=[acme]), "loss", superseded=True) == [3, 5]


def test_a_format_that_made_nothing_of_a_log_is_neither_needed_nor_a_reason_to_read_again(tmp_path, store, acme):
    log = write(tmp_path / "train.log", steps(1, 1))
    for step, formats in enumerate(([acme], [], [acme], []), 2):
        run = store_logs(store, log, formats=formats)
        append(log, steps(step, step))
    assert (column(run, "step"), readings(run)) == ([1, 2, 3, 4], [1])


def test_a_format_that_was_away_for_some_lines_hears_them_when_it_is_back(tmp_path, store, acme):
    log = write(tmp_path / "train.log", "using world size: 8\n")
    store_logs(store, log, formats=[acme])
    append(log, ticks(1, 2))
    store_logs(store, log)
    assert column(store_logs(store, log, formats=[acme]), "step") == [1, 2]


@pytest.mark.parametrize("change", ["rotated", "overwritten"])
def test_the_file_that_follows_a_log_needs_its_format_too(tmp_path, store, acme, change):
    log = write(tmp_path / "train.log", ticks(1, 3))
    store_logs(store, log, formats=[acme])
    if change == "rotated":
        log.rename(tmp_path / "train.log.1")
    write(log, ticks(4, 6))
    assert f"--formats {acme}" in refused(store, log)
    assert column(store_logs(store, log, formats=[acme]), "step", superseded=True) == [1, 2, 3, 4, 5, 6]


def test_a_signature_that_named_the_cause_is_remembered(tmp_path, store):
    signature = write(tmp_path / "ours.toml", '[[signature]]\nkind = "quota"\ntext = "out of credit"\nremedy = "Pay."')
    log = write(tmp_path / "train.log", steps(1, 2) + "the project is out of credit\n")
    assert cause_of(store_logs(store, log)) is None
    assert cause_of(store_logs(store, log, formats=[signature])).kind == "quota"
    append(log, "bye\n")
    assert f"--formats {signature}" in refused(store, log)


def test_a_lacking_plugin_is_named_and_again_reads_without_it(tmp_path, store):
    source = r"""
        import trainhub
        class Plugin(trainhub.Format):
            name = "acme"
            declared_rules = [trainhub.Declared("step", r"tick (?P<step>\d+) xent (?P<loss>\S+)")]
    """
    log = write(tmp_path / "train.log", ticks(1, 3))
    cli("ingest", log, env=plugin(tmp_path / "site", "acme_logs", source))
    append(log, steps(4, 5))
    assert "install acme_logs" in refused(store, log) and store.run("train").last_step == 3
    assert "read again without acme" in ingest([str(log)], store, FormatChoice(), again=True).notes[0]
    assert column(store.run("train"), "step") == [4, 5]


def test_a_chosen_format_stands_for_later_commands(tmp_path, store):
    def both(step):
        return steps(step, step) + f"step {step * 100} loss 1.5\n"

    log = write(tmp_path / "train.log", both(1))
    store_logs(store, log, only="generic")
    append(log, both(2))
    assert column(store_logs(store, log), "step")[-1] == 200
    append(log, both(3))
    assert "leave out --format" in refused(store, log, only="cpm")
    assert column(store_logs(store, log, again=True), "step") == [1, 2, 3]


@pytest.mark.parametrize("later", [{"version": 99}, {"reader": "a later kind"}])
def test_a_log_that_a_later_release_read_is_left_to_it(tmp_path, store, later):
    log = write(tmp_path / "train.log", steps(1, 2))
    manifest = max((store_logs(store, log).folder / "manifests").iterdir())
    saved = json.loads(manifest.read_text())
    saved["sources"][0]["state"] |= later
    manifest.write_text(json.dumps(saved))
    append(log, steps(3, 3))
    assert "newer trainhub" in refused(store, log) and column(store.run("train"), "step") == [1, 2]


def test_a_change_that_loses_rows_says_so(tmp_path, store, acme):
    log = write(tmp_path / "train.log", ticks(1, 3))
    store_logs(store, log, formats=[acme])
    write(acme, ACME.replace("\\d+", "[12]"))
    (note,) = ingest([str(log)], store, FormatChoice.load(None, [acme])).notes
    assert "2 rows in place of 3" in note


def test_one_of_two_files_of_a_name_is_lacking(tmp_path, store, acme):
    log, other = write(tmp_path / "train.log", ticks(1, 3)), write(tmp_path / "b.toml", ACME.replace("tick", "tock"))
    store_logs(store, log, formats=[acme, other])
    append(log, ticks(4, 4))
    (error,) = ingest([str(log)], store, FormatChoice.load(None, [other])).errors
    assert str(acme) in str(error) and store.run("train").last_step == 3


def test_a_plugin_that_reports_only_at_the_end_is_needed_too(tmp_path, store):
    source = """
        import re, trainhub
        class Plugin(trainhub.Format):
            name, seen = "late", 0
            @trainhub.rule("tick", re.compile("TICK", re.IGNORECASE))
            def step(self, log, line, match):
                self.seen += 1
            def close(self, log):
                log.launch(trainhub.Line(""), 1), log.clock(1.5), log.event("overflow", trainhub.Line(""), key=3)
                log.step(trainhub.Line(""), self.seen, {"lr": None, "loss": 2.5})
    """
    log = write(tmp_path / "train.log", ticks(1, 3))
    cli("ingest", log, env=plugin(tmp_path / "site", "late", source))
    append(log, ticks(4, 4))
    assert "install late" in refused(store, log)
    assert (column(store.run("train"), "step"), column(store.run("train"), "loss")) == ([3], [2.5])


def test_a_job_that_ran_without_the_format_keeps_its_launch_and_exit_code(tmp_path, store, acme):
    log = tmp_path / "train.log"
    cli("run", "--log", log, "--formats", acme, "--", "printf", ticks(1, 2), warm="job")
    cli("run", "--log", log, "--", "sh", "-c", f"printf '{ticks(3, 4)}'; exit 3", code=3, warm="job")
    run = store_logs(store, log, formats=[acme])
    assert [(attempt.record.steps.last, attempt.record.end.exit_code) for attempt in run.attempts] == [(2, 0), (4, 3)]
