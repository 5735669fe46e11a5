"""A JSON header and a body of bytes, after their two lengths."""

from __future__ import annotations

import os

from toolcell_guest import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view) :]


def encode(value: object) -> bytes:
    # A file name that is not UTF-8 is shown, and cannot be used.
    return wire.dumps(value).encode(errors="replace")


def pack(header: object, body: bytes = b"") -> bytes:
    text = encode(header)
    return len(text).to_bytes(4, "big") + len(body).to_bytes(4, "big") + text + body


def send(fd: int, header: object, body: bytes = b"") -> None:
    write_all(fd, pack(header, body))


def _exactly(stream: BinaryIO, size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise EOFError
    return data


def receive(stream: BinaryIO) -> tuple[Any, bytes]:
    lengths = _exactly(stream, 8)
    header = _exactly(stream, int.from_bytes(lengths[:4], "big"))
    return wire.loads(header.decode()), _exactly(stream, int.from_bytes(lengths[4:], "big"))
