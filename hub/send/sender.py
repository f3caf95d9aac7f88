"""The sender's loop: find logs, look at each at its own pace, and send what is new. Times are monotonic."""

from __future__ import annotations

import contextlib
import math
import os
import socket
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from hub.errors import HubError, reason
from hub.send import wire
from hub.send.followed import POLL_S, Followed
from hub.send.link import Away, Link, Rejected
from hub.send.local_file import Unwanted, is_document, log_of
from hub.send.log_files import LogFiles, Unsettled
from hub.send.outgoing import Offer, Outgoing
from hub.send.shortage import Shortage
from hub.sources.discover import Given, discover, is_surely_log
from hub.store.files import digest, file_signature
from hub.words import spell

_PROMPT_S, _BEHIND_S = 2.0, 10.0
_HEARTBEAT_S = 5.0
_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.25, 8.0
_RETRY_S = {"wait": 2.0, "refused": 30.0, "no_log": 600.0}
_MOST_ROOM, _LEAST_ROOM = 900_000, 16_000  # nginx refuses a body of over 1 MiB unless it is told otherwise
_MOST_BEHIND = 2000  # logs that a request names; those that changed last
_FIRST_REPORT_S, _LAST_REPORT_S = 30.0, 900.0


class Sender:
    def __init__(self, paths: Sequence[str], origin: str, link: Link, say: Callable[[str], None]) -> None:
        """`paths` are absolute."""
        self.paths, self.origin, self.link, self.say = paths, origin, link, say
        self.machine = this_machine()
        self.id = digest("\0".join([self.machine, *sorted(paths)]))
        self.logs: dict[str, Followed] = {}
        self.passed_over = 0  # by their names
        self.missed: set[str] = set()  # in words: what was not sent, though no log waits for it
        self.sent = 0
        self.is_reached = False
        self.gives_up = True  # if the very first request is rejected
        self.progressed = time.monotonic()  # when the hub last took something
        self.trouble: HubError | None = None
        self._scan_due = self._told = self._retry_at = self._report_due = -math.inf
        self._wait_s, self._report_s, self._room = _FIRST_WAIT_S, _FIRST_REPORT_S, _MOST_ROOM
        self._was_busy = self._has_complained = self._has_said_how_far = self._has_scanned = False

    def add(self, log: Outgoing, *, is_new: bool) -> None:
        self.logs[log.path] = Followed(log, is_new)

    def scan(self) -> None:
        began = time.monotonic()
        found, files = discover(self.paths), dict[str, list[object]]()
        folders = sorted(found.folders, key=len)
        beside = {path: Given(next(f for f in folders if path.startswith(f)), False) for path in found.settings}
        links = set(filter(os.path.islink, found.files))
        real = set(map(os.path.realpath, found.files.keys() - links)) if links else set()
        for path, given in (beside | found.files).items():
            if not given.explicit and path in links and os.path.realpath(path) in real:
                continue
            files.setdefault(name := log_of(path), []).append(None if path == name else file_signature(path))
            if name not in self.logs:
                self.add(Outgoing(LogFiles(name), given, self.machine), is_new=self._has_scanned)
        for name, followed in list(self.logs.items()):
            if followed.files != files.get(name, []):
                followed.files, followed.log.must_list = files.get(name, []), True
                followed.wake()
            elif name not in files and followed.waiting_since is None and began - followed.changed > 3600:
                del self.logs[name]  # an old checkpoint's, say
        for path in () if self._has_scanned else found.missing:
            self.say(f"Waiting for {path} to appear.")
        for error in found.unreadable:
            self._miss(f"{error.filename} cannot be listed ({reason(error)}).")
        self.passed_over, self._has_scanned = found.passed_over, True
        # Crawling a large tree is dear on a shared file system, so it gets a five-hundredth of the time.
        self._scan_due = began + min(max((time.monotonic() - began) * 500, 1), 60)

    def _miss(self, words: str) -> None:
        if words not in self.missed:
            self.missed.add(words)
            self.say(words)

    def look(self, *, at_all: bool = False) -> None:
        now = time.monotonic()
        if self.paths and (at_all or now >= self._scan_due):
            self.scan()
        for followed in (one for one in self.logs.values() if at_all or one.due <= now):
            followed.look(now)
            if at_all:
                followed.wake()
                followed.not_before = self._retry_at = -math.inf

    def waiting(self) -> list[Followed]:
        return [one for one in self.logs.values() if one.waiting_since is not None and not one.unwanted]

    def send(self) -> float:
        """One request, if one is due. Returns the seconds until another may be. May raise Rejected."""
        now = time.monotonic()
        if now < self._retry_at:
            return min(self._retry_at - now, POLL_S)
        offers, is_busy = self._gather(now)
        if offers or self._was_busy or now - self._told > _HEARTBEAT_S:
            self._exchange(offers, is_busy)
        self._report()
        return 0 if self._was_busy or any(not offer.piece.is_last for offer in offers.values()) else POLL_S

    def _gather(self, now: float) -> tuple[dict[Followed, Offer], bool]:
        """Logs that are up to date go first, and then those that changed last, so that no backlog holds them up."""
        ready = [one for one in self.logs.values() if one.waiting_since is not None and one.not_before <= now]
        ready.sort(key=lambda one: (not one.is_known, not is_surely_log(one.log.path), -one.written))
        offers, room = dict[Followed, Offer](), self._room
        for followed in ready:
            if room < _LEAST_ROOM // 2 or len(offers) == wire.MOST_PIECES:
                return offers, True
            if offer := self._offer(followed, room, now):
                offers[followed], room = offer, room - len(offer.data)
        return offers, any(not offer.piece.is_last for offer in offers.values())

    def _offer(self, followed: Followed, room: int, now: float) -> Offer | None:
        try:
            offer = followed.log.offer(room)
        except Unsettled:
            followed.not_before = now + POLL_S
            return None
        except Unwanted as why:
            self._pass_over(followed, str(why), 2.0)
            return None
        except OSError as error:
            self._refuse(followed, f"It cannot be read ({reason(error)}).")
            return None
        finally:
            while followed.log.files.missed:
                self._miss(followed.log.files.missed.pop())
        followed.unwanted = None
        if offer is None:
            self._settle(followed)
        elif followed.is_known and not followed.has_waited(_PROMPT_S):
            offer.piece.is_prompt = True
        return offer

    def _settle(self, followed: Followed) -> None:
        log = followed.log
        if lost := followed.shortage and followed.shortage.lost(log.copies):
            self._miss(f"At least {spell.size(lost)} of {spell.short_path(log.path)} was gone before it could be sent.")
        # Of other files, the hub may keep only the latest form.
        is_kept_whole = log.is_sure and is_surely_log(log.path) and not (is_document(log.path) or log.job.run)
        followed.shortage = Shortage.since(log.copies) if is_kept_whole else None
        if followed.refusal:
            self.say(f"{spell.short_path(followed.log.path)} is sent now.")
        if followed.has_waited(_BEHIND_S):
            self._told = -math.inf  # the hub shows it as behind
        followed.waiting_since, followed.is_known, followed.refusal = None, True, None

    def _pass_over(self, followed: Followed, why: str, pause_s: float) -> None:
        if followed.log.ask.explicit:
            self._miss(f"{spell.short_path(followed.log.path)} is not sent, since {why}.")
        followed.unwanted, followed.is_known, followed.waiting_since = why, False, None
        followed.not_before, followed.shortage = time.monotonic() + pause_s, None

    def _refuse(self, followed: Followed, why: str, outcome: str = "refused") -> None:
        if followed.refusal != why and sum(one.refusal == why for one in self.logs.values()) < 5:
            self.say(f"{spell.short_path(followed.log.path)} is not sent. {why}")
        followed.refusal, followed.may_pass = why, outcome == "wait"
        followed.not_before = time.monotonic() + _RETRY_S[outcome]

    def _exchange(self, offers: dict[Followed, Offer], is_busy: bool) -> None:
        pieces = [offer.piece for offer in offers.values()]
        request = wire.Request(self.origin, self.id, pieces, self._behind(offers), is_busy)
        try:
            answers = self._post(request, [offer.data for offer in offers.values()])
        except (Away, Rejected) as error:
            self._back_off(offers, error)
            return
        self._told, self._was_busy, self.is_reached, self.trouble = time.monotonic(), is_busy, True, None
        self._wait_s = _FIRST_WAIT_S
        if sum(piece.length for piece in pieces) > self._room // 2:
            self._room = min(self._room + self._room // 8, _MOST_ROOM)
        for (followed, offer), answer in zip(offers.items(), answers):
            self._hear(followed, offer, answer)

    def _post(self, request: wire.Request, data: list[bytes]) -> list[wire.Answer]:
        reply = self.link.post(wire.pack(request, data))
        with contextlib.suppress(ValueError, LookupError, TypeError):
            if len(answers := wire.answers_in(reply)) == len(request.pieces):
                return answers
        raise Rejected(f"{self.link.url} does not answer as a hub does; check the URL and its prefix.")

    def _hear(self, followed: Followed, offer: Offer, answer: wire.Answer) -> None:
        followed.log.hear(offer, answer)
        if answer.outcome == "no_log":
            self._pass_over(followed, answer.reason, _RETRY_S["no_log"])
        elif answer.outcome in _RETRY_S:
            self._refuse(followed, answer.reason, answer.outcome)
        elif answer.outcome == "done":
            self.sent += len(offer.data)
            followed.has_moved |= bool(offer.data)
            self.progressed = time.monotonic() if offer.data or not followed.refusal else self.progressed
            if offer.piece.is_last:
                self._settle(followed)

    def _back_off(self, offers: dict[Followed, Offer], error: HubError) -> None:
        if isinstance(error, Rejected) and self.gives_up and not self.is_reached:
            raise error
        for followed in offers:
            followed.log.is_sure = False
        if sum(len(offer.data) for offer in offers.values()) > _LEAST_ROOM:
            self._room = max(self._room // 2, _LEAST_ROOM)
        self.trouble, self._was_busy = error, True
        # Many senders must not all come back at one moment.
        self._retry_at = time.monotonic() + self._wait_s * (0.75 + os.urandom(1)[0] / 1024)
        self._wait_s = min(2 * self._wait_s, _LONGEST_WAIT_S)

    def _behind(self, offers: dict[Followed, Offer]) -> dict[str, int]:
        late = [one for one in self.waiting() if one.has_waited(_BEHIND_S) and one.log.copies]
        late = [one for one in late if one.refusal or one not in offers or not offers[one].piece.is_last]
        return {one.log.ask.name: one.log.unsent() for one in sorted(late, key=lambda one: one.written)[-_MOST_BEHIND:]}

    def backlog(self) -> str:
        """How far behind we are, in words."""
        waiting, now = self.waiting(), time.monotonic()
        unsent = sum(one.log.unsent() for one in waiting)
        oldest = max((now - (one.waiting_since or now) for one in waiting), default=0)
        doubt = "up to " * (not self.is_reached or any(one.refusal for one in waiting))
        return f"{doubt}{spell.size(unsent)} behind, for {spell.duration(max(round(oldest), 1))}" if unsent else ""

    def trouble_in_words(self) -> str:
        is_away = isinstance(self.trouble, Away)
        return f"{self.link.url} cannot be reached ({self.trouble})." if is_away else str(self.trouble or "")

    def _report(self) -> None:
        """Ever less often, since our words may land in a job's log."""
        now = time.monotonic()
        is_late = any(one.has_waited(_BEHIND_S) for one in self.waiting())
        if (self.trouble and self._wait_s > 2 * _FIRST_WAIT_S) or is_late:
            if now >= self._report_due or (is_late and not self._has_said_how_far):
                behind, refused = self.backlog(), sum(bool(one.refusal) for one in self.logs.values())
                words = [self.trouble_in_words(), f"{spell.plural(refused, 'file')} refused." * bool(refused)]
                words += [f"We are {behind}." * bool(behind), "Trying again." * bool(self.trouble)]
                self._has_said_how_far = bool(behind) or is_late
                if any(words):
                    self.say(" ".join(filter(None, words)))
                    self._report_due, self._has_complained = now + self._report_s, True
                    self._report_s = min(2 * self._report_s, _LAST_REPORT_S)
        elif self._has_complained and not self.trouble and not self._was_busy:
            self.say("Caught up.")
            self._report_due, self._report_s, self._has_complained = -math.inf, _FIRST_REPORT_S, False

    def leave(self) -> None:
        """So that the hub does not take our silence for trouble."""
        if self.is_reached and not self.trouble:
            behind = {one.log.ask.name: one.log.unsent() for one in self.waiting()[:_MOST_BEHIND] if one.log.copies}
            with contextlib.suppress(Away, Rejected):
                self._post(wire.Request(self.origin, self.id, behind=behind, is_leaving=True), [])


def this_machine() -> str:
    """Rented nodes that were made from one image often share their name."""
    with contextlib.suppress(OSError):
        return f"{socket.gethostname()} {Path('/proc/sys/kernel/random/boot_id').read_text().strip()}"
    return socket.gethostname()
