"""Sends and receives messages. Each is two lengths, then a JSON header, then a body of bytes."""

from __future__ import annotations

import os

from toolcell_guest import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any, BinaryIO

    from toolcell_native.cipher import Cipher

# Once the host has sent a key, this encrypts all that the supervisor writes to its stdout.
cipher: Cipher | None = None


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view) :]


def encode(value: object) -> bytes:
    # A file name that is not UTF-8 is sent with replacement characters, so it can only be
    # displayed.
    return wire.dumps(value).encode(errors="replace")


def pack(header: object, body: bytes = b"") -> bytes:
    text = encode(header)
    return len(text).to_bytes(4, "big") + len(body).to_bytes(4, "big") + text + body


def send(fd: int, header: object, body: bytes = b"") -> None:
    write_all(fd, pack(header, body))


def for_host(data: bytes) -> bytes:
    return cipher.encrypt(data) if cipher else data


def send_to_host(header: object, body: bytes = b"") -> None:
    write_all(1, for_host(pack(header, body)))


def _exactly(stream: BinaryIO, size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise EOFError
    return data


def receive(stream: BinaryIO) -> tuple[Any, bytes]:
    lengths = _exactly(stream, 8)
    header = _exactly(stream, int.from_bytes(lengths[:4], "big"))
    return wire.loads(header.decode()), _exactly(stream, int.from_bytes(lengths[4:], "big"))


def receive_chunks(stream: BinaryIO) -> Iterator[bytes]:
    """Yields the chunks of one file. Each header says whether its chunk is the last."""
    is_last = False
    while not is_last:
        is_last, chunk = receive(stream)
        yield chunk
