"""Each line is stored once, whatever happens to its log, to the reader, or on the way from a sender."""

import os
import time

import pytest
from sending_model import ThroughSender
from support import header, steps, store_logs, write
from tail_model import Sidecar, as_test

TestSidecar = as_test(Sidecar, 35)
TestSidecarThroughSender = as_test(ThroughSender, 25)


@pytest.mark.parametrize(
    "story",
    [
        lambda s: (s.rotate(False), s.rotate(False)),
        lambda s: (s.rotate(False), s.tear(1), s.catch_up(), s.rotate(False)),
        lambda s: (s.write(15), s.rerun(40, True), s.rotate(True)),
        lambda s: (s.catch_up(), s.write(3), s.rerun(1, False), s.rotate(True)),
        lambda s: (s.rotate(False), s.set_the_file_servers_clock(-3600), s.rotate(False)),
        lambda s: (s.set_the_file_servers_clock(180), s.write(3), s.rerun(1, False), s.rotate(True)),
        lambda s: (
            (s.write(3), s.rerun(1, False), s.rotate(True), s.catch_up()),
            (s.set_the_file_servers_clock(-3600), s.rotate(False)),
        ),
        lambda s: (
            (s.write(3), s.rerun(1, False), s.rotate(True)),
            (s.set_the_file_servers_clock(-3600), s.rotate(False)),
        ),
        lambda s: (
            (s.catch_up(), s.write(3), s.rerun(1, False), s.rotate(False)),
            (s.set_the_file_servers_clock(-3600), s.rerun(1, False), s.rotate(False)),
        ),
        lambda s: (s.name_rotated_files(True), s.rotate(False), s.stop_cleanly(), s.rotate(False)),
        lambda s: (s.name_rotated_files(True), s.rotate(False), s.tear(1), s.catch_up(), s.rotate(False)),
    ],
    ids=[
        "two rotations",
        "rotated with no whole line",
        "re-run rotated unread",
        "short re-run that starts alike",
        "clock set back",
        "re-run copied under a clock that is ahead",
        "clock set back after a re-run was rotated",
        "clock set back after a re-run was rotated unread",
        "re-run that starts alike after the clock was set back",
        "dated, and empty when last seen",
        "dated, with no whole line",
    ],
)
@pytest.mark.parametrize("machine", [Sidecar, ThroughSender])
def test_files_that_come_and_go_between_polls(machine, story):
    sidecar = machine()
    story(sidecar)
    sidecar.catch_up()
    sidecar.teardown()


@pytest.mark.parametrize("age_s", [3600, -3600], ids=["older", "dated later"])
def test_an_old_file_that_is_given_late_goes_before_the_rotated_one(work, store, age_s):
    log = write(work / "train.log", steps(3, 4))
    store_logs(store, log)
    log.rename(work / "train.log.1")
    for first in (5, 7):  # the second overwrites the first
        store_logs(store, write(log, steps(first, first + 1)))
    old = write(work / "train.log.2", header() + steps(1, 2))
    os.utime(old, (time.time() - age_s,) * 2)
    rows = store_logs(store, old, log).rows(["attempt", "step"], superseded=True)
    assert rows.to_pydict() == {"attempt": [1] * 8, "step": list(range(1, 9))}
