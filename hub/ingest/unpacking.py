"""Turns the body of a sender's request into a `Request` that can be trusted to be well-formed."""

import json
import zlib
from itertools import accumulate, pairwise

import msgspec

from hub.errors import HubError
from hub.send import wire
from hub.store.files import encode_name
from hub.store.launches import Launch
from hub.words import spell

_Setting = str | float | bool | None
_LONGEST_TEXT, _MOST_LAUNCHES = 8192, 1000


class BadRequest(HubError):
    pass


class TooLarge(BadRequest):
    def __init__(self) -> None:
        super().__init__(
            f"A request can have {spell.size(wire.MOST_PACKED)}, {spell.size(wire.MOST_UNPACKED)} when unpacked, "
            f"and {wire.MOST_PIECES} pieces."
        )


def unpack(body: bytes) -> tuple[wire.Request, list[bytes]]:
    """With the bytes of each piece. Raises BadRequest."""
    try:
        unpacker = zlib.decompressobj()
        plain = unpacker.decompress(body, wire.MOST_UNPACKED + 1)
        if len(plain) > wire.MOST_UNPACKED:
            raise TooLarge
        _require(unpacker.eof, "it is cut short")
        head, _, data = plain.partition(b"\n")
        # msgspec's own decoder refuses the escapes for a name that is not UTF-8.
        said = json.loads(head)
        if isinstance(said, dict) and said.get("version") != wire.VERSION:
            raise BadRequest("This sender is of a later release than the hub; fetch the hub's own /send.pyz.")
        request = msgspec.convert(said, wire.Request)
        if len(request.pieces) > wire.MOST_PIECES:
            raise TooLarge
        _require(bool(wire.ORIGIN.fullmatch(request.origin)), f"an origin has {wire.ORIGIN_RULE}")
        _require(sum(piece.length for piece in request.pieces) == len(data), "its pieces do not add up")
        for piece in request.pieces:
            _check(piece, request.sender)
    except (zlib.error, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise BadRequest(f"The request is not understood ({error}); use `trainhub send` or /send.pyz.") from None
    ends = accumulate((piece.length for piece in request.pieces), initial=0)
    return request, [data[start:end] for start, end in pairwise(ends)]


def _check(piece: wire.Piece, sender: str) -> None:
    texts = piece.name, piece.root, piece.source, sender
    _require(all(len(encode_name(text)) <= _LONGEST_TEXT for text in texts), "a name is too long")
    _require(len(piece.launches) <= _MOST_LAUNCHES, "it tells of too many commands")
    marks = filter(None, [piece.sought, piece.copy.mark if piece.copy else None])
    counts = [piece.length, piece.age_s, *(mark.size for mark in marks), piece.copy.number if piece.copy else 0]
    counts += [count for launch in piece.launches for count in _counts(launch)]
    _require(all(0 <= count < 2**53 for count in counts), "a number is out of range")
    for launch in piece.launches:
        msgspec.convert(json.loads(launch.flags or "{}"), dict[str, _Setting])


def _counts(launch: Launch) -> list[int]:
    return [
        launch.end,
        launch.end - (launch.began or 0),
        launch.began or 0,
        launch.stands_until or 0,
        255 - abs(launch.exit_code or 0),
    ]


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
