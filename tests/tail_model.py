"""A state machine writes, tears, rotates and overwrites a log while the reader crashes at every stage of a commit.

Meanwhile clocks jump, and file handles go stale.
"""

import contextlib
import math
import os
import shutil
import tempfile
import time
from pathlib import Path
from unittest import mock

import pandas as pd
from faults import stale_at
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from support import append, header, step_line

from hub.errors import StoreUnwritable
from hub.ingest.follower import Follower
from hub.ingest.format_choice import FormatChoice
from hub.sources.discover import discover
from hub.store.folder import Store


class Killed(BaseException):
    pass


@contextlib.contextmanager
def failing_at(stage, error):
    """The `stage`-th call that changes the disk raises, and so does every later one, as after a kill."""
    calls = 0

    def wrap(real):
        def call(*arguments, **options):
            nonlocal calls
            calls += 1
            if calls > stage:
                raise error
            return real(*arguments, **options)

        return call

    with contextlib.ExitStack() as stack:
        for name in ("fsync", "link", "rename", "replace", "unlink"):
            stack.enter_context(mock.patch.object(os, name, wrap(getattr(os, name))))
        stack.enter_context(contextlib.suppress(type(error), StoreUnwritable))
        yield


class Sidecar(RuleBasedStateMachine):
    """Each line has a loss of its own. The model lists those that the store must come to hold."""

    name = "train"

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.log, self.store = self.folder / "train.log", Store(self.folder / ".store")
        self.log.write_text(header())
        self.follower, self.step, self.serial, self.attempt, self.rotations = None, 0, 0, 1, 0
        self.model, self.torn = [], None
        self.checked = None  # the store's files, and the losses that were read from them
        self.file_clock = 0  # seconds ahead of ours
        self.overwritten = -math.inf  # the latest time of a file that a re-run has replaced
        self.is_rerun_unseen, self.is_dated = False, False

    def next_line(self):
        self.step, self.serial = self.step + 1, self.serial + 1
        return step_line(self.step, loss=self.serial), (self.attempt, self.step, self.serial)

    def append(self, text):
        append(self.log, text)
        self.stamp(self.log)

    def stamp(self, path):
        if self.file_clock:
            os.utime(path, (time.time() + self.file_clock,) * 2)

    def mend(self):
        if self.torn:
            self.append(self.torn[0])
            self.model.append(self.torn[1])
        self.torn = None

    def current(self):
        if self.follower is None:
            self.follower = Follower(discover([str(self.log)]).jobs[0], FormatChoice(), self.store, live=True)
        return self.follower

    def secure(self):
        """Before the log is overwritten."""
        self.catch_up()

    def die(self):
        self.follower = None
        for lock in self.store.path.glob("runs/*/lock"):
            lock.unlink()  # its holder is this very process, which the next writer would find alive

    def stored(self):
        if self.name not in self.store:
            return []
        rows = self.store.run(self.name).rows(["attempt", "step", "loss"], superseded=True)
        return [(row["attempt"], row["step"], row["loss"]) for row in rows.to_pylist()]

    @initialize(dated=st.booleans())
    def name_rotated_files(self, dated):
        self.is_dated = dated

    @rule(count=st.sampled_from([1, 2, 15]))
    def write(self, count):
        self.mend()
        for line, row in (self.next_line() for _ in range(count)):
            self.append(line)
            self.model.append(row)

    @rule(at=st.integers(1, 250))
    def tear(self, at):
        self.mend()
        line, row = self.next_line()
        self.append(line[:at])
        self.torn = line[at:], row

    @rule()
    def catch_up(self):
        self.current().poll()
        self.current().commit()
        assert self.stored() == self.model
        self.is_rerun_unseen = False

    @rule()
    def read_without_committing(self):
        self.current().poll()

    @rule(copy=st.booleans())
    def rotate(self, copy):
        self.write(1)
        # The sidecar must have known the file at some time, or nothing leads it to the rotated one.
        if self.name not in self.store:
            self.catch_up()
        # Nothing tells a re-run from an old file, if it is rotated unseen and is dated before what it replaced.
        if self.is_rerun_unseen and self.log.stat().st_mtime <= self.overwritten:
            self.catch_up()
        for number in () if self.is_dated else range(self.rotations, 0, -1):
            os.rename(f"{self.log}.{number}", f"{self.log}.{number + 1}")
        self.rotations, self.is_rerun_unseen = self.rotations + 1, False
        rotated = f"{self.log}-202603{self.rotations:02}" if self.is_dated else f"{self.log}.1"
        (shutil.copy if copy else os.rename)(self.log, rotated)
        if copy:
            self.stamp(rotated)
        self.log.write_text("")
        self.stamp(self.log)

    @precondition(lambda self: self.step)
    @rule(count=st.sampled_from([1, 40]), delete=st.booleans())
    def rerun(self, count, delete):
        """Through tee, or on a reused inode. What is overwritten unread is lost, so all is read first."""
        self.mend()
        self.secure()
        if self.log.stat().st_size:
            self.overwritten = max(self.overwritten, self.log.stat().st_mtime)
            self.is_rerun_unseen = True
        if delete:
            self.log.unlink()
        self.log.write_text(header())
        self.step, self.attempt = 0, self.attempt + 1
        self.write(count)

    @rule(stage=st.integers(0, 16), finishing=st.booleans())
    def crash(self, stage, finishing):
        with failing_at(stage, Killed()):
            self.current().poll()
            self.current().finish() if finishing else self.current().commit()
        self.die()

    @rule(stage=st.integers(0, 8))
    def fill_the_disk(self, stage):
        self.current().poll()
        with failing_at(stage, OSError(28, "No space left on device")):
            self.current().commit()

    @rule(seconds=st.sampled_from([-3600, -180, 0, 180]))
    def set_the_file_servers_clock(self, seconds):
        self.file_clock = seconds

    @rule(seconds=st.sampled_from([-3600, 3600]))
    def catch_up_by_another_clock(self, seconds):
        with mock.patch.object(time, "time", lambda real=time.time: real() + seconds):
            self.catch_up()

    @rule(call=st.integers(0, 60), times=st.integers(1, 2))
    def catch_up_through_stale_handles(self, call, times):
        follower = self.current()
        with stale_at(call, times):
            follower.poll()
            follower.commit()
            stored = self.stored()
        assert stored == self.model

    @rule()
    def stop_cleanly(self):
        self.catch_up()
        self.current().finish()
        self.follower = None
        published = pd.read_parquet(self.store.folder(self.name) / "parquet")
        assert list(zip(published.attempt, published.step, published.loss, strict=True)) == self.model

    @invariant()
    def a_reader_sees_no_line_twice_and_none_torn(self):
        on_disk = {path: path.read_bytes() for path in self.store.path.rglob("*") if path.is_file()}
        if not self.checked or self.checked[0] != on_disk:  # many rules touch only the log
            self.checked = on_disk, [loss for *_, loss in self.stored()]
        losses = self.checked[1]
        assert len(losses) == len(set(losses)) and set(losses) <= {loss for *_, loss in self.model}

    def teardown(self):
        try:
            self.mend()
            self.stop_cleanly()
        finally:
            shutil.rmtree(self.folder)


def as_test(machine, examples):
    machine.TestCase.settings = settings(
        max_examples=int(os.environ.get("EXAMPLES", examples)),
        stateful_step_count=25,
        phases=[Phase.generate, Phase.shrink] if os.environ.get("SHRINK") else [Phase.generate],  # that takes minutes
    )
    return machine.TestCase
