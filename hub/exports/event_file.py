"""TensorBoard's event records, built with NumPy. Events with the same tags are laid out alike, as rows of a matrix."""

import struct
from collections.abc import Mapping

import google_crc32c
import numpy as np

from parsers.model.schema import Array

_STEP_BYTES = 8  # a varint may be padded, which gives every step the same width
_HEADER = 12


def _masked(crc: Array) -> Array:
    masked: Array = ((crc >> 15 | crc << 17) + np.uint32(0xA282EAD8)).astype("<u4")
    return masked


def _checksum(data: bytes) -> bytes:
    return _masked(np.array([google_crc32c.value(data)], np.uint32)).tobytes()


def record(event: bytes) -> bytes:
    length = struct.pack("<Q", len(event))
    return length + _checksum(length) + event + _checksum(event)


def _field(number: int, content: bytes) -> bytes:
    size, prefix = len(content), bytearray([number << 3 | 2])
    while size > 0x7F:
        prefix.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes(prefix) + bytes([size]) + content


def scalar_records(steps: Array, wall_times: Array, scalars: Mapping[str, tuple[Array, Array]]) -> bytes:
    """An event for each step, in order. `scalars` maps a tag to its values and to where it has one."""
    if not scalars or not len(steps):
        return b""
    present = np.column_stack([has for _, has in scalars.values()])
    packed = np.ascontiguousarray(np.packbits(present, axis=1))
    _, firsts, layouts = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
    events = np.full(len(steps), b"", object)
    for layout, first in enumerate(firsts):
        rows = np.flatnonzero(layouts == layout)
        if values := {
            tag: column[rows] for (tag, (column, _)), has in zip(scalars.items(), present[first], strict=True) if has
        }:
            matrix = _records_alike(steps[rows], wall_times[rows], values)
            events[rows] = matrix.view(f"V{matrix.shape[1]}").ravel().tolist()
    return b"".join(events)


def _records_alike(steps: Array, wall_times: Array, values: dict[str, Array]) -> Array:
    entries = [
        _field(1, _field(1, tag.encode()) + b"\x15\0\0\0\0") for tag in values
    ]  # Summary.Value: tag, simple_value
    event = b"\x09" + bytes(8) + b"\x10" + bytes(_STEP_BYTES) + _field(5, b"".join(entries))  # wall_time, step, summary
    matrix = np.tile(np.frombuffer(record(event), np.uint8), (len(steps), 1))
    matrix[:, _HEADER + 1 : _HEADER + 9] = wall_times.astype("<f8").view(np.uint8).reshape(-1, 8)
    for place in range(_STEP_BYTES):
        matrix[:, _HEADER + 10 + place] = steps >> 7 * place & 0x7F | (0x80 if place < _STEP_BYTES - 1 else 0)
    end = _HEADER + len(event) - sum(map(len, entries))
    for entry, column in zip(entries, values.values(), strict=True):
        end += len(entry)
        with np.errstate(over="ignore"):
            matrix[:, end - 4 : end] = column.astype("<f4").view(np.uint8).reshape(-1, 4)
    bodies = np.ascontiguousarray(matrix[:, _HEADER:-4]).view(f"V{len(event)}").ravel().tolist()
    matrix[:, -4:] = (
        _masked(np.fromiter(map(google_crc32c.value, bodies), np.uint32, len(bodies))).view(np.uint8).reshape(-1, 4)
    )
    return matrix
