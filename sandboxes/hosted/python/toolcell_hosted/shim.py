"""Runs `sh` in the sandbox, and carries its three streams as lines of text.

Some makers decode a process's output as text, and any might drop or repeat a piece of it. So each
line is the base64 of a checksum, a kind and some bytes. The checksum runs on from line to line,
and a line that was changed, lost or repeated therefore ends the connection before it is used.

This file is passed to `python -c` in the sandbox. The pump imports it for the format.
"""

from __future__ import annotations

import binascii
import os
import subprocess
import threading
import time
from collections.abc import Iterator

DATA, STDERR, ALIVE, END = b"d", b"e", b"a", b"z"
CHUNK_BYTES = 1 << 16
# A connection can drop without a sign. So each side speaks this often, and gives up on silence.
ALIVE_SECONDS, SILENCE_SECONDS = 10, 60
_MAX_LINE_BYTES = 2 * CHUNK_BYTES


class Damaged(Exception):
    """The lines that arrived are not those that were sent."""


class Encoder:
    def __init__(self) -> None:
        self._checksum = 0

    def encode(self, kind: bytes, data: bytes = b"") -> bytes:
        lines = []
        for start in range(0, len(data) or 1, CHUNK_BYTES):
            body = kind + data[start : start + CHUNK_BYTES]
            self._checksum = binascii.crc32(body, self._checksum)
            lines.append(binascii.b2a_base64(self._checksum.to_bytes(4, "big") + body))
        return b"".join(lines)


class Decoder:
    def __init__(self) -> None:
        self._checksum = 0
        self._unfinished = b""

    def decode(self, piece: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Yields the kind and the bytes of each line that `piece` completes."""
        *lines, self._unfinished = (self._unfinished + piece).split(b"\n")
        for line in lines:
            try:
                record = binascii.a2b_base64(line)
            except binascii.Error:
                raise Damaged from None
            self._checksum = binascii.crc32(record[4:], self._checksum)
            if len(record) < 5 or record[:4] != self._checksum.to_bytes(4, "big"):
                raise Damaged
            yield record[4:5], record[5:]
        if len(self._unfinished) > _MAX_LINE_BYTES:
            raise Damaged


class _Shim:
    def __init__(self) -> None:
        pipe = subprocess.PIPE
        self._shell = subprocess.Popen(["sh"], stdin=pipe, stdout=pipe, stderr=pipe)
        self._encoder, self._sending = Encoder(), threading.Lock()
        self._last_heard = time.monotonic()

    def run(self) -> None:
        assert self._shell.stdout and self._shell.stderr
        errors = threading.Thread(target=self._relay, args=(self._shell.stderr.fileno(), STDERR))
        for thread in errors, *(threading.Thread(target=job) for job in (self._feed, self._watch)):
            thread.start()
        self._relay(self._shell.stdout.fileno(), DATA)
        # A process that the shell left behind may hold stderr open.
        errors.join(1)
        self._send(END)
        os._exit(0)

    def _send(self, kind: bytes, data: bytes = b"") -> None:
        with self._sending:
            lines = self._encoder.encode(kind, data)
            try:
                while lines:
                    lines = lines[os.write(1, lines) :]
            except OSError:
                os._exit(1)

    def _relay(self, fd: int, kind: bytes) -> None:
        while data := os.read(fd, CHUNK_BYTES):
            self._send(kind, data)

    def _feed(self) -> None:
        assert self._shell.stdin
        decoder = Decoder()
        try:
            with self._shell.stdin as shell:
                while piece := os.read(0, _MAX_LINE_BYTES):
                    self._last_heard = time.monotonic()
                    for kind, data in decoder.decode(piece):
                        if kind == END:
                            return
                        shell.write(data)
                        shell.flush()
        except Damaged:
            os.write(2, b"part of the input was lost or repeated on its way to the sandbox\n")
            os._exit(1)
        except BrokenPipeError:
            pass  # The shell has ended, and the end of its output tells the host so.

    def _watch(self) -> None:
        while time.monotonic() < self._last_heard + SILENCE_SECONDS:
            time.sleep(ALIVE_SECONDS)
            self._send(ALIVE)
        os._exit(1)


if __name__ == "__main__":
    _Shim().run()
