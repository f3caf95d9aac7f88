"""A source remembers its formats: no command reads on without one, and a new or changed one reads from the start."""

import pytest
from support import append, cli, column, write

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
