"""The command line that `trainhub send` and `send.pyz` share."""

from __future__ import annotations

import argparse
import contextlib
import glob
import os
import re
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from hub import signals
from hub.errors import HubError, reason
from hub.send import wire
from hub.send.link import TOKEN_VARIABLE, Link, Rejected
from hub.send.sender import Sender
from hub.words import spell

_SUMMARY = "Send logs to a hub that shares no file system with the job."
_PATIENCE_S, _FIRST_PATIENCE_S = 30.0, 5.0  # of --once, with no progress; and with no answer at all
_LAST_WORDS_S = 10.0  # Kubernetes gives a container 30 s, and `run` gives us 15


def say(message: str) -> None:
    with contextlib.suppress(OSError):  # a reader that has gone must not end us
        print(spell.printable(f"trainhub: {message}"), file=sys.stderr, flush=True)


def connect(paths: Sequence[str], url: str, origin: str | None, token_file: str | None) -> Sender:
    """Raises HubError for an option that cannot work. Nothing is sent yet."""
    origin = re.sub(r"[^\w.@+-]", "-", socket.gethostname())[:63] if origin is None else origin
    if not wire.ORIGIN.fullmatch(origin):
        raise HubError(f"{origin!r} cannot be an origin; give --origin a name of {wire.ORIGIN_RULE}.")
    try:
        token = Path(token_file).read_text("utf-8-sig", "replace") if token_file else os.environ.get(TOKEN_VARIABLE, "")
    except OSError as error:
        raise HubError(f"The token file {token_file} cannot be read ({reason(error)}); check the path.") from None
    if not token.strip():
        raise HubError(f"Sending needs the hub's write token; put it in ${TOKEN_VARIABLE}, or in a --token-file.")
    try:
        paths = [os.path.abspath(os.path.expanduser(path)) for path in paths]  # now, while our folder is there
    except OSError:
        raise HubError("The working directory has been deleted; give absolute paths.") from None
    return Sender(paths, origin, Link(url, token.strip()), say)


def follow(sender: Sender, is_stopped: Callable[[], bool]) -> bool:
    """Until stopped, and then for a moment more. Returns whether the hub has all."""
    while not is_stopped():
        sender.look()
        time.sleep(sender.send())
    deadline = time.monotonic() + _LAST_WORDS_S
    sender.progressed = time.monotonic()
    return send_once(sender, lambda: time.monotonic() > deadline)


def send_once(sender: Sender, is_stopped: Callable[[], bool]) -> bool:
    """What is there now. Returns whether the hub has all of it."""
    sender.look(at_all=True)
    while not is_stopped():
        wait_s = sender.send()
        is_over = not any(one.may_pass or not one.refusal for one in sender.waiting())
        patience_s = _PATIENCE_S if sender.is_reached else _FIRST_PATIENCE_S
        is_over = (is_over and sender.is_reached) or isinstance(sender.trouble, Rejected)
        if is_over or time.monotonic() - sender.progressed > patience_s:
            break
        time.sleep(wait_s)
    sender.leave()
    return sender.is_reached and not (sender.waiting() or sender.missed)


def end_in_time(last_words: Callable[[], str]) -> None:
    """After a stop. A hub or a disk that hangs must not keep us beyond it."""

    def end() -> None:
        say(last_words() or "The hub did not answer in time.")
        os._exit(1)

    timer = threading.Timer(_LAST_WORDS_S + 1, end)
    timer.daemon = True
    timer.start()


def shortfall(sender: Sender) -> str:
    behind = sender.backlog()
    unsent = f"Not all of {spell.plural(len(sender.waiting()), 'file')} was sent" + f"; we are {behind}" * bool(behind)
    return " ".join(filter(None, [sender.trouble_in_words(), f"{unsent}." * bool(sender.waiting())]))


def _tally(sender: Sender) -> str:
    logs = sender.logs.values()
    moved = sum(one.has_moved for one in logs)
    held = sum(bool(one.log.copies and not (one.has_moved or one.unwanted)) for one in logs)
    unwanted = [spell.short_path(one.log.path) for one in logs if one.unwanted and not one.log.ask.explicit]
    words = f"Sent {spell.size(sender.sent)} of {spell.plural(moved, 'file')} to {sender.link.url} as {sender.origin}"
    if held:
        words = (
            f"{words}; it had {held:,} more already"
            if moved
            else f"{sender.link.url} has {spell.plural(held, 'file')} of {sender.origin} already"
        )
    if others := sender.passed_over + len(unwanted):
        named = f", among them {spell.some(unwanted)}" if unwanted else ""
        words += f". Passed over {spell.plural(others, 'other file')}{named}"
    return f"{words}."


def _parser(program: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        program, description=_SUMMARY, epilog=f"The write token is read from ${TOKEN_VARIABLE}.", allow_abbrev=False
    )
    parser.add_argument("paths", nargs="+", metavar="PATH", help="Logs, folders or globs.")
    parser.add_argument("--to", required=True, metavar="URL", help="The hub's address, with any prefix.")
    parser.add_argument("--origin", metavar="NAME", help="Runs are named ORIGIN/NAME. [default: this host's name]")
    parser.add_argument("--once", action="store_true", help="Send what is there and end; 1 if anything was refused.")
    parser.add_argument("--token-file", metavar="FILE", help="Read the write token from here.")
    return parser


def _stop_on_signals(sender: Sender) -> Callable[[], bool]:
    signalled: list[int] = []

    def note(number: int, _: object) -> None:
        if number in signalled and number == signal.SIGINT:
            sys.exit(128 + number)
        signalled.append(number)
        end_in_time(lambda: shortfall(sender))

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, note)
    signals.ignore(*signals.WARNINGS)
    return lambda: bool(signalled)


def main(program: str, arguments: Sequence[str]) -> int:
    options = _parser(program).parse_intermixed_args(arguments)
    try:
        if "-" in options.paths:
            raise HubError("A pipe cannot be sent; save it with `tee -a FILE` and send that, or use `run --to`.")
        sender = connect(options.paths, options.to, options.origin, options.token_file)
        is_stopped = _stop_on_signals(sender)
        if options.once:
            for path in sender.paths:
                if not (os.path.exists(path) or any(map(os.path.exists, glob.glob(path, recursive=True)))):
                    raise HubError(f"{path} does not exist; check the path.")
        else:
            say(f"Sending to {sender.link.url} as {sender.origin}.")
        is_whole = (send_once if options.once else follow)(sender, is_stopped)
    except HubError as error:
        say(str(error))
        return 1
    if sender.is_reached:
        say(_tally(sender))
    if not is_whole and (words := shortfall(sender)):
        say(words)
    return int(not is_whole)
