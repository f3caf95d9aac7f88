"""Collects the lines that may explain a failure. Which of them is to blame is decided later, across all files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from parsers.failures.signatures import ROLES, Signature
from parsers.plugin import Clue, Format, Line, Recorder, excerpt, rule

_HARMLESS = re.compile(r"NCCL INFO|Retrying \(Retry|^\s{2,}(?:raise |assert |logger\.|print\()")
_NAME = r"[A-Za-z_][\w.]{0,120}"
# Ranks interleave their tracebacks, so a well-known kind of name counts anywhere in a line.
_NAMED_ERROR = re.compile(rf"(?<![\w.])(?:{_NAME})?(?:Error|Exception|StopIteration)(?:: |:?$|(?=\\n['\"]\]))")
_OTHER_ERROR = re.compile(r"(?:[a-z_]\w{0,60}\.){0,12}[A-Z][a-z]\w{1,60}(?:: |$)")
_RANK = re.compile(r"on rank (\d{1,9})|Rank (\d{1,9}), node ([\w.-]{1,64})")
_CULPRIT = re.compile(r"\s*(host|rank) +: (\S{1,64})")
_LEFTOVER = re.compile(r"resource busy: '.{0,300}\.nfs")  # multiprocessing, removing its temporary folder on NFS
_REMEDY = "Read the traceback above this line."
_PATIENCE = 40  # lines without a stack frame before a traceback counts as cut off
_HEADER_REACH = 5  # lines


@dataclass
class Failures(Format):
    signatures: ClassVar[Sequence[Signature]] = ()

    open_tracebacks: int = 0
    patience: int = 0
    after_frame: bool = False  # the line before was a stack frame or its source
    packages: str = ""  # where the latest stack frames were
    ignoring: int = 0  # tracebacks that Python has said it ignores, and that have yet to end
    ignoring_from: int = 0  # the line that last said so
    ignored_at: int | None = None  # the line of the last exception, if it was one of those
    chained: bool = False  # the next exception was raised while the last was handled
    culprit_lines: int = 0  # of torchrun's report on the first failure, still to come

    @rule(("Exception ignored", "--- Logging error ---", "Exception in thread", "Error in atexit"))
    def not_fatal(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        self.ignoring, self.ignoring_from = self.ignoring + 1, line.number

    @rule(("During handling of the above exception", "The above exception was the direct cause"))
    def chain(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        self.chained = True

    @rule("Traceback (most recent call last)")
    def traceback(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        if not self.open_tracebacks and line.number - self.ignoring_from > _HEADER_REACH:
            self.ignoring = 0  # that header had no traceback
        self.open_tracebacks += 1
        self.patience, self.listening = _PATIENCE, True
        self._read_traceback(log, line, match.end())

    @rule(("SyntaxError: ", "IndentationError: "), r"^(?:Syntax|Indentation)Error: ")
    def bad_script(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        """In the main script, it comes with no traceback."""
        if not log.has_begun and not log.has_failed:
            self._exception(log, line, 0)

    @rule("Root Cause (first observed failure)")
    def launcher_report(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        self.culprit_lines, self.listening = 6, True

    def overhear(self, log: Recorder, line: Line) -> bool:
        if self.culprit_lines:
            self.culprit_lines -= 1
            if found := _CULPRIT.match(line.text):
                log.blame(found[1], int(found[2]) if found[2].isdecimal() else found[2])
        if self.open_tracebacks and "Traceback (most" not in line.text:
            self._read_traceback(log, line, 0)
        self.listening = bool(self.open_tracebacks or self.culprit_lines)
        return False

    def _read_traceback(self, log: Recorder, line: Line, start: int) -> None:
        text = line.text
        boxed = text.startswith(("│", "╰"))  # Rich shows the source, and then the error below the box
        self.patience = _PATIENCE if 'File "' in text or boxed else self.patience - 1
        if 'File "' in text:
            self.packages = (self.packages + text[:200])[-2000:]
        error = None
        if not text.startswith("   ") and not boxed:
            listed = text.rfind("', '") + 4 if text.endswith("\\n']") else 0  # a traceback printed as a list
            error = _NAMED_ERROR.search(text, max(start, listed)) if listed or 'File "' not in text else None
            error = error or (_OTHER_ERROR.match(text) if self.after_frame else None)
        self.after_frame = text.startswith(("  ", "╰"))
        if error and "Warning" not in error[0]:
            self.open_tracebacks -= 1
            self._exception(log, line, error.start())
        elif "KeyboardInterrupt" in text:
            self.open_tracebacks -= 1
        if self.patience <= 0:
            self.open_tracebacks = 0

    def _exception(self, log: Recorder, line: Line, start: int) -> None:
        chained, self.chained = self.chained, False
        ignored = bool(self.ignoring or (chained and self.ignored_at) or _LEFTOVER.search(line.text))
        self.ignoring, self.ignored_at = max(self.ignoring - 1, 0), line.number if ignored else None
        self.ignoring_from = line.number
        if self._identify(line):
            return
        kind = "cuda_error" if "CUDA error" in line.text else "exception"
        log.event(kind, line, log.position, start=start)
        if ignored:
            return
        clue = _clue(log, line, "exception", "exception", _REMEDY, start)
        # The last exception of a chain is the one that ended the job.
        log.suspect(replace(clue, message=clue.message.removesuffix("\\n']")), supersedes=chained)

    def _identify(self, line: Line) -> tuple[Signature, int, dict[str, str]] | None:
        if _HARMLESS.search(line.text):
            return None
        hits = [(known, *hit) for known in self.signatures if (hit := known.find(line.text, self.packages))]
        return min(hits, key=lambda hit: ROLES.index(hit[0].role), default=None)

    def signature(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
        found = self._identify(line)
        if found is None:
            return
        signature, phrase, groups = found
        if signature.role == "warning":
            log.advise(signature.kind, signature.remedy)
            return
        start = 0 if phrase < 250 else phrase - 40
        if signature.event:
            log.event(signature.event, line, log.position, start=start)
        if self.ignored_at == line.number and (log.has_finished or signature.role != "root"):
            return
        clue = _clue(log, line, signature.kind, signature.role, signature.remedy, start)
        # KeyboardInterrupt has no message, so what follows it on the line is another rank's text.
        message = "KeyboardInterrupt" if clue.message.startswith("KeyboardInterrupt") else clue.message
        host = groups.get("host") or (clue.host if signature.blames else None)
        rank = int(groups["rank"]) if (groups.get("rank") or "").isdecimal() else clue.rank
        log.suspect(replace(clue, message=message, blames=signature.blames, host=host, rank=rank))


def _clue(log: Recorder, line: Line, kind: str, role: str, remedy: str, start: int) -> Clue:
    rank, host, time = line.rank, line.host, line.time(start + 200) or line.arrival
    if named := _RANK.search(line.text):
        rank, host = int(named[1] or named[2]), named[3] or host
    return Clue(kind, role, excerpt(line.text, start), remedy, line.number, line.offset, log.position, time, rank, host)


def failures_format(known: Sequence[Signature]) -> type[Format]:
    """The format that looks for these signatures."""

    @dataclass
    class Signatures(Failures):
        signatures = known

        @rule(tuple(phrase for signature in known for phrase in signature.text), "^")
        def signature(self, log: Recorder, line: Line, match: re.Match[str]) -> None:
            super().signature(log, line, match)

    return Signatures


def witness_format(signature: Signature) -> type[Format]:
    """A format that only claims the lines of a user's signature, so that a source remembers having needed it."""

    class Witness(Format):
        name = f"signature {signature.kind}"

        @rule(signature.text, "^")
        def line(self, log: Recorder, line: Line, match: re.Match[str]) -> bool:
            return signature.find(line.text, signature.within or "") is not None

    return Witness
