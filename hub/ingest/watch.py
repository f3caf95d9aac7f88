"""The sidecar's loop: find logs, poll each at its own pace, commit, and tell whoever listens."""

import glob
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

from hub.analysis.status import is_contemporary
from hub.errors import HubError, RunBusy, StoreUnwritable, unreadable
from hub.ingest.attachment import Attachment
from hub.ingest.follower import Follower
from hub.ingest.format_choice import FormatChoice
from hub.ingest.listeners import Listener, close_all
from hub.ingest.looks import Signature
from hub.ingest.sent_copies import SentCopies
from hub.ingest.survey import LIVE_S, Survey
from hub.ingest.task import is_worth_naming, nothing_in, offer, offered_to
from hub.ingest.tracked import Tracked, regrouped
from hub.ingest.wakeups import Wakeups
from hub.sources.discover import Found, Given, discover
from hub.sources.streams import open_log
from hub.store import launches
from hub.store.folder import Store
from hub.store.lock import LEASE_S
from hub.store.stale import exists, is_file
from hub.store.writer import PART_ROWS
from hub.words.spell import plural

DEFAULT_POLL_S = 0.25
_SLOWEST_POLL_S = 5.0
_TURN_BYTES, _TURN_S = 128 << 20, 1.0  # of a backlog, before it is committed and new logs are looked for
_MEANWHILE_S = 0.1  # between two looks at the live runs, within a long read
_LAST_READ_S, _LAST_WORDS_S = 1.5, 5.0  # after a stop: for backlogs, and for the live runs
_COMMIT_S, _CURSOR_COMMIT_S = 0.25, 5.0
_QUIET_S, _PUBLISH_S = 2.0, 30.0
_RETRY_S = 1.0


class _OutOfTime(BaseException):
    """Ends a long read after a stop. What it has read stands."""


def check_paths(paths: Sequence[str]) -> None:
    """Raises HubError for a path that is missing, or is a file that can never be a log. A glob may match later."""
    for path in paths:
        if is_file(path):
            try:
                with open_log(path):
                    pass
            except OSError as error:
                raise unreadable(path, error) from None
        elif not exists(path) and not glob.has_magic(path):
            raise HubError(f"{path} does not exist; check the path, or give its folder if the job has yet to start.")


class Watcher:
    """One bad or slow log, or a store that cannot be written, never stops the rest. All goes by the monotonic clock."""

    def __init__(
        self,
        paths: Sequence[str],
        store: Store,
        choice: FormatChoice,
        warn: Callable[[str], None],
        *,
        run: str | None = None,
        poll: float = DEFAULT_POLL_S,
        listeners: Sequence[Listener] = (),
        attached: Attachment | None = None,
        sent: SentCopies | None = None,
    ) -> None:
        """With `sent`, the logs are those copies, and not `paths`."""
        self.paths, self.store, self.choice, self.run, self.poll = paths, store, choice, run, poll
        self.listeners, self.attached, self.sent, self._warn = listeners, attached, sent, warn
        self.started = time.monotonic()
        self.give_up_if_busy = False
        self._tracked: list[Tracked] = []
        self._working: list[Tracked | None] = []  # those whose step is under way; None for the survey
        self._found, self._surveyed, self._survey_s = Found(), -math.inf, 0.0
        self._survey = Survey(
            store, choice, own_log=attached.given if attached else None, piped=bool(attached and attached.is_pipe)
        )
        self._survey.looks.meanwhile = self._meanwhile
        self._warned: dict[str, str] = {}
        self._launches: set[str] = set()
        self._scanned, self._scan_s, self._renewed, self._served = -math.inf, 0.0, -math.inf, -math.inf
        self._is_first_scan, self._is_surveying = True, False
        self._wakeups: Wakeups | None = None
        self._stop, self._stopped = threading.Event(), math.inf

    @property
    def names(self) -> list[str]:
        """The runs being followed."""
        return [tracked.name for tracked in list(self._tracked) if tracked.name]

    def watch(self, stop: threading.Event, between_turns: Callable[[], None] = lambda: None) -> None:
        """Until `stop` is set; then read and commit what is left, unless that is a backlog."""
        self._wakeups, self._stop = Wakeups(), stop
        if self.sent:
            self.sent.on_change = self._wakeups.ring
        try:
            while not stop.is_set():
                wait = self.turn()
                between_turns()
                if wait > 0:
                    gathering = 0 if self.sent else 0.05  # a burst of writes into one read, as a sender does itself
                    time.sleep(min(wait, gathering))
                    self._wakeups.wait(0 if stop.is_set() else min(wait - gathering, 0.5))
            self.turn(final=True)
            while (unread := self._unread()) and self._since_stop() < _LAST_READ_S:
                self._guarded(unread[0], partial(self._step, unread[0], True))
            if unread:
                more = f" and {plural(len(unread) - 1, 'other log')}" * bool(unread[1:])
                self._warn(f"Stopped before the end of {unread[0].job.paths[0]}{more}; `trainhub ingest` reads on.")
            elif self._is_surveying:
                self._warn("Stopped before the end of some new logs; `trainhub ingest` reads on.")
        finally:
            self._wakeups.close()
            self.close()

    def _since_stop(self) -> float:
        """Negative until then. Beside our own job, the wrapper sets the limit."""
        if self._stop.is_set() and not self.attached:
            self._stopped = min(self._stopped, time.monotonic())
        return time.monotonic() - self._stopped

    def _unread(self) -> list[Tracked]:
        return [tracked for tracked in self._tracked if tracked.has_backlog and tracked.job.paths]

    def turn(self, *, final: bool = False) -> float:
        """Do whatever is due. Returns the seconds until more will be."""
        began = time.monotonic()
        changed, created = self._wakeups.take() if self._wakeups else (set(), False)
        # Crawling a large tree is dear on a shared file system, so it gets a five-hundredth of the time.
        if final or began - self._scanned >= min(max(self._scan_s * (20 if created else 500), 0 if created else 2), 60):
            self._guarded(None, partial(self._scan, final))
        began = time.monotonic()
        for tracked in self._tracked:
            if final or not changed.isdisjoint(tracked.job.paths):
                tracked.due = min(tracked.due, began)
        due = [tracked for tracked in self._tracked if tracked.due <= began]
        for tracked in sorted(
            due, key=lambda tracked: (tracked.has_backlog, tracked.due, not tracked.job.parted, tracked.age)
        ):
            is_over = self._since_stop() > _LAST_READ_S if final else time.monotonic() - began > _TURN_S
            if not (tracked.has_backlog and is_over):
                self._guarded(tracked, partial(self._step, tracked, final))
        self._renew_all()
        return min((tracked.due for tracked in self._tracked), default=began + self.poll) - time.monotonic()

    def _meanwhile(self) -> None:
        """Called from within a read: keeps the locks, and the live runs up to date."""
        reading = self._working[-1] if self._working else None
        if self._since_stop() > (_LAST_WORDS_S if reading and not reading.has_backlog else _LAST_READ_S):
            raise _OutOfTime
        self._renew_all()
        began = time.monotonic()
        if len(self._working) == 1 and began > self._served and not (reading and began - reading.began < _MEANWHILE_S):
            for tracked in list(self._tracked):
                if tracked.is_current and tracked.due <= began and tracked is not reading:
                    self._guarded(tracked, partial(self._step, tracked, False))
            now = time.monotonic()
            self._served = now + max(_MEANWHILE_S, now - began)  # the long read gets half the time at least

    def _renew_all(self) -> None:
        if time.monotonic() - self._renewed > 1:
            self._renewed = time.monotonic()
            for tracked in list(self._tracked):
                if tracked.follower and tracked not in self._working:
                    self._guarded(tracked, tracked.follower.renew)

    def close(self) -> None:
        self._stop, self._stopped = threading.Event(), math.inf
        for tracked in self._tracked:
            self._guarded(tracked, partial(self._finish, tracked))
        close_all(self.listeners)

    def _scan(self, final: bool) -> None:
        began = self._scanned = time.monotonic()
        found = self.sent.found() if self.sent else discover(self.paths, self.run, str(self.store.path))
        self._scan_s = time.monotonic() - began
        held = (tracked.name for tracked in self._tracked if tracked.follower and tracked.name)
        found.offered = self.store.marks.find(map(offered_to, held))
        found.files = {path: Given(os.path.dirname(path), False) for path in sorted(found.offered)} | found.files
        if self.attached:  # the job may have moved it already
            found.files.setdefault(self.attached.given, Given(os.path.dirname(self.attached.given), True))
        for path in found.missing if self._is_first_scan and not self.attached else ():
            self._warn(f"Waiting for {path} to appear.")
        for error in found.unreadable:
            self._report(str(error.filename), str(unreadable(error.filename, error)))
        if self._wakeups:
            self._wakeups.listen(sorted(found.folders, key=len))
        self._notice_launches()
        self._found, is_rested = found, began - self._surveyed >= 20 * self._survey_s
        if self._survey.has_other_files(found) or ((final or is_rested) and self._survey.may_know_more()):
            self._regroup()
        self._report("scan", None)
        self._scanned, self._is_first_scan = time.monotonic(), False

    def _notice_launches(self) -> None:
        """A `trainhub run` whose log we follow has left its exit code for us."""
        before, self._launches = self._launches, launches.waiting(self.store.path)
        inodes = set(map(launches.inode_of, self._launches - before))
        for tracked in self._tracked if inodes else ():
            if any(status and status[0] in inodes for status in tracked.signature()):
                tracked.wake()

    def _regroup(self) -> None:
        """Work out anew which files are one job."""
        began = time.monotonic()
        self._is_surveying = True
        plan = self._survey.plan(self._found)
        self._is_surveying = False
        for note in plan.notes:
            self._report(note, note)
        self._tracked = regrouped(self._tracked, plan, self.store, at_start=self._is_first_scan)
        self._surveyed = time.monotonic()
        self._survey_s = self._surveyed - began

    def _is_surveyed(self, tracked: Tracked) -> bool:
        """Whether it is still followed after any survey that it needs. None begins inside another read."""
        follower = tracked.follower
        if tracked.needs_survey:
            if len(self._working) > 1:
                return False
            self._regroup()
            tracked.needs_survey = False
        return tracked in self._tracked and tracked.follower is follower

    def _step(self, tracked: Tracked, final: bool) -> None:
        tracked.began = now = time.monotonic()
        is_idle = not self.attached and (tracked.job.is_guest or tracked.is_idle())
        was = tracked.signature() if is_idle or tracked.read_at is not None else None
        if was is not None and was == tracked.read_at:
            tracked.looked, tracked.due = now, now + (_RETRY_S if tracked.job.is_guest else self._pace(tracked))
            return
        if not tracked.follower:
            tracked.notice_loss(self.store)
        if not self._is_surveyed(tracked):
            return
        follower = tracked.follower = tracked.follower or self._follow(tracked)
        if follower.backlog < 2 * PART_ROWS:  # else the store is failing, and the log can wait on disk
            self._poll(tracked, follower)
        # Before a run is made, its files are surveyed once more if they have grown: they may be another's.
        is_first = not (follower.writer or tracked.is_confirmed) and follower.is_training
        tracked.is_confirmed |= is_first
        tracked.needs_survey |= follower.needs_survey or (is_first and self._survey.may_know_more(tracked.job.paths))
        follower.needs_survey = False
        if not self._is_surveyed(tracked):
            return
        self._speak_of(tracked, follower)
        self._commit(tracked, follower)
        if not follower.behind and not final:
            self._tell(tracked)
            self._publish(tracked)
        follower.renew()
        self._report(tracked.job.key, None)
        tracked.busy_since = None
        # A guest's run is let go at once, since the job's own sidecar may want it again.
        if was is not None and is_idle and not follower.behind and (tracked.job.is_guest or tracked.is_idle()):
            self._let_go(tracked, follower, was)

    def _poll(self, tracked: Tracked, follower: Follower) -> None:
        until = time.monotonic() + (_TURN_S if len(self._working) == 1 else _MEANWHILE_S)
        before = [(source.size, source.modified) for source in follower.sources]
        try:
            follower.poll(_TURN_BYTES, lambda: time.monotonic() > until or self._since_stop() > _LAST_READ_S)
        except _OutOfTime:
            follower.behind = True
        if before and before != [(source.size, source.modified) for source in follower.sources]:
            tracked.changed = time.monotonic()
        tracked.has_backlog = follower.behind

    def _pace(self, tracked: Tracked) -> float:
        quiet = time.monotonic() - max(tracked.changed, self.started)
        return min(max(quiet / 60, self.poll), max(_SLOWEST_POLL_S, self.poll))

    def _speak_of(self, tracked: Tracked, follower: Follower) -> None:
        if tracked.history is None and (follower.is_training or not follower.behind):
            old = tracked.found_at_start or not all(map(is_contemporary, follower.sources))
            tracked.history = follower.is_training and old and not (self.attached and not self.attached.start.began)
            is_our_users = tracked.job.explicit and not (self.attached or self.sent)
            if is_our_users and follower.sources and not follower.is_training:
                self._warn(f"So far, {nothing_in(tracked.job.paths[0])}")
        for path in tracked.job.paths:
            error = follower.trouble.get(path)
            self._report(f"file {path}", str(error) if error and is_worth_naming(path, error) else None)
        while follower.notes:
            self._warn(follower.notes.pop(0))

    def _commit(self, tracked: Tracked, follower: Follower) -> None:
        now = time.monotonic()
        tracked.due = now if follower.behind else now + self._pace(tracked)
        ready = tracked.committed + (_COMMIT_S if follower.news else _CURSOR_COMMIT_S)
        if follower.dirty and (ready <= now or follower.behind):
            is_live = any(time.time() - source.written < LIVE_S for source in follower.sources)
            tracked.committed, is_new = now, not follower.writer and is_live
            follower.has_restarted |= follower.commit() and is_new
        elif follower.dirty:
            tracked.due = min(tracked.due, ready)
        tracked.note_run(self.store)
        self.give_up_if_busy &= not tracked.name
        if follower.has_restarted and not follower.dirty and len(self._working) == 1:
            follower.has_restarted = False
            self._survey.forget()

    def _follow(self, tracked: Tracked) -> Follower:
        # Once the job has moved or deleted its log, only we can read on.
        takes_over = bool(self.attached and self.attached.has_left())
        follower = Follower(tracked.job, self.choice, self.store, live=True, takes_over=takes_over)
        follower.watching_since, follower.attached, follower.meanwhile = self.started, self.attached, self._meanwhile
        follower.prompt_from = self.sent.prompt_from if self.sent else None
        follower.polled, tracked.looked, tracked.read_at = tracked.looked, -math.inf, None
        return follower

    def _let_go(self, tracked: Tracked, follower: Follower, read_at: Signature) -> None:
        self._finish(tracked)
        tracked.follower, tracked.read_at, tracked.looked = None, read_at, follower.polled

    def _tell(self, tracked: Tracked) -> None:
        writer = tracked.follower and tracked.follower.writer
        if writer and self.listeners and writer.manifest.version not in (0, tracked.told_version):
            run = writer.snapshot()
            for listener in self.listeners:
                listener.observe(run, history=bool(tracked.history))
            tracked.told_version = writer.manifest.version

    def _publish(self, tracked: Tracked) -> None:
        """Keep the `parquet` folder useful while we run: after catching up, and now and then in a quiet moment."""
        writer, now = tracked.follower and tracked.follower.writer, time.monotonic()
        due = tracked.published_version < 0 or (
            now - tracked.changed > _QUIET_S and now - tracked.published > _PUBLISH_S
        )
        if writer and due and writer.manifest.version not in (0, tracked.published_version):
            tracked.published, tracked.published_version = now, writer.manifest.version
            writer.publish()

    def _finish(self, tracked: Tracked) -> None:
        follower = tracked.follower
        if follower is None:
            return
        if self.attached:
            follower.end_of_output()
        follower.finish()
        if not follower.behind:
            self._tell(tracked)

    def _guarded(self, tracked: Tracked | None, work: Callable[[], object]) -> None:
        """With no `tracked`, the work is a scan."""
        self._working.append(tracked)
        try:
            work()
        except _OutOfTime:
            pass
        except Exception as error:
            if tracked:
                self._recover(tracked, error)
            else:
                self._report("scan", f"The logs cannot be listed just now ({error}); trying again.")
        finally:
            self._working.pop()

    def _recover(self, tracked: Tracked, error: Exception) -> None:
        now, follower = time.monotonic(), tracked.follower
        problem = StoreUnwritable.because(self.store.path, error) if isinstance(error, OSError) else error
        tracked.due = now + (_RETRY_S if isinstance(problem, StoreUnwritable | RunBusy) else 10 * _RETRY_S)
        tracked.has_backlog = False
        if isinstance(problem, RunBusy) and tracked.notice_loss(self.store):
            self._survey.forget()
            return
        # Only a failed write leaves the follower sound; otherwise start again from the last commit.
        if follower and not isinstance(problem, StoreUnwritable):
            follower.close()
            tracked.follower = None
        if isinstance(problem, RunBusy) and tracked.job.is_guest:
            self._report(tracked.job.key, offer(tracked.job, self.store))
            return
        if isinstance(problem, RunBusy):
            tracked.busy_since = tracked.busy_since or now
            hopeless = now - tracked.busy_since > (2 if problem.surely_alive else LEASE_S + 5)
            if self.give_up_if_busy and hopeless and all(other.busy_since for other in self._tracked):
                raise problem from None
            if self.give_up_if_busy and problem.surely_alive and len(self._tracked) == 1:
                return
        self._report(
            tracked.job.key, str(problem) if isinstance(problem, HubError) else f"{tracked.job.paths[0]}: {problem!r}"
        )

    def _report(self, subject: str, message: str | None) -> None:
        """Say a thing once, and again only after it has been put right."""
        if message is None:
            self._warned.pop(subject, None)
        elif self._warned.get(subject) != message:
            if message not in self._warned.values():
                self._warn(message)
            self._warned[subject] = message
