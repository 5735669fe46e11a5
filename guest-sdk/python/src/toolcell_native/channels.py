"""Carries the children's pipes over the one stream to the host.

A frame is a length, a channel and its bytes. An empty frame ends a channel, and channel 0 carries
orders and events as JSON. Each channel has a window, so one that stalls never blocks another.
"""

from __future__ import annotations

import os
import select

from toolcell_guest import wire
from toolcell_native import messages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# This must match WINDOW_BYTES in the host's stream/mod.rs, which enforces it.
WINDOW_BYTES = 1 << 20
_CHUNK_BYTES = 1 << 16


class _Pipe:
    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self.fd = fd
        self.pending = bytearray()
        self.unacknowledged = 0
        self.has_ended = False


class Channels:
    def __init__(
        self, handle_order: Callable[[Any], None], before_output: Callable[[], None]
    ) -> None:
        """`before_output` is called between reading a child's bytes and sending them."""
        self._handle_order = handle_order
        self._before_output = before_output
        self._from_host, self._to_host = _Pipe(0), _Pipe(1)
        self._inputs: dict[int, _Pipe] = {}
        self._outputs: dict[int, _Pipe] = {}

    def add_input(self, channel: int) -> int:
        """Makes a pipe for a channel from the host, and returns the child's end."""
        theirs, ours = os.pipe()
        self._inputs[channel] = _Pipe(ours)
        return theirs

    def add_output(self, channel: int) -> int:
        """Makes a pipe for a channel to the host, and returns the child's end."""
        ours, theirs = os.pipe()
        self._outputs[channel] = _Pipe(ours)
        return theirs

    def report(self, event: object) -> None:
        self._send(0, messages.encode(event))

    def acknowledge(self, channel: int, size: int) -> None:
        if channel in self._outputs:
            self._outputs[channel].unacknowledged -= size

    def finish(self, channel: int) -> None:
        """Sends what the pipe holds now. What a lingering process adds is read and dropped."""
        pipe = self._outputs.get(channel)
        if pipe and not pipe.has_ended:
            self._read_output(channel, WINDOW_BYTES)
            self._end_output(channel, pipe)

    def exchange(self, also: list[int], timeout: float) -> None:
        """Waits until a pipe is ready or a descriptor in `also` is readable, then moves the bytes.

        It raises EOFError if the host is gone.
        """
        self._flush()
        poll = select.poll()
        for fd in (*also, 0):
            poll.register(fd, select.POLLIN)
        if self._to_host.pending:
            poll.register(1, select.POLLOUT)
        for pipe in self._inputs.values():
            if pipe.pending:
                poll.register(pipe.fd, select.POLLOUT)
        for pipe in self._outputs.values():
            if pipe.has_ended or pipe.unacknowledged < WINDOW_BYTES:
                poll.register(pipe.fd, select.POLLIN)
        ready = dict(poll.poll(timeout * 1000))
        for channel in [number for number, pipe in self._outputs.items() if pipe.fd in ready]:
            self._read_output(channel, _CHUNK_BYTES)
        for channel in [number for number, pipe in self._inputs.items() if pipe.fd in ready]:
            self._write_input(channel)
        if 0 in ready:
            self._read_host()
        self._flush()

    def _send(self, channel: int, data: bytes) -> None:
        frame = len(data).to_bytes(4, "big") + channel.to_bytes(4, "big") + data
        self._to_host.pending += messages.for_host(frame)

    def _flush(self) -> None:
        pending = self._to_host.pending
        try:
            if pending:
                del pending[: os.write(1, pending)]
        except BlockingIOError:
            return
        except OSError:
            raise EOFError from None

    def _read_host(self) -> None:
        buffer = self._from_host.pending
        try:
            data = os.read(0, _CHUNK_BYTES)
        except BlockingIOError:
            return
        if not data:
            raise EOFError
        buffer += data
        while len(buffer) >= (end := 8 + int.from_bytes(buffer[:4], "big")):
            channel, data = int.from_bytes(buffer[4:8], "big"), bytes(buffer[8:end])
            del buffer[:end]
            if channel == 0:
                self._handle_order(wire.loads(data.decode()))
            elif pipe := self._inputs.get(channel):
                pipe.pending += data
                pipe.has_ended = not data
                self._write_input(channel)

    def _write_input(self, channel: int) -> None:
        pipe = self._inputs[channel]
        try:
            written = os.write(pipe.fd, pipe.pending)
        except BlockingIOError:
            return
        except BrokenPipeError:
            self.report({"Closed": channel})
            os.close(self._inputs.pop(channel).fd)
            return
        del pipe.pending[:written]
        pipe.unacknowledged += written
        if pipe.unacknowledged >= WINDOW_BYTES // 4:
            self.report({"Taken": [channel, pipe.unacknowledged]})
            pipe.unacknowledged = 0
        if pipe.has_ended and not pipe.pending:
            os.close(self._inputs.pop(channel).fd)

    def _read_output(self, channel: int, size: int) -> None:
        pipe = self._outputs[channel]
        try:
            data = os.read(pipe.fd, size)
        except BlockingIOError:
            return
        if not data:
            self._end_output(channel, pipe)
            os.close(self._outputs.pop(channel).fd)
        elif not pipe.has_ended:
            self._before_output()
            pipe.unacknowledged += len(data)
            self._send(channel, data)

    def _end_output(self, channel: int, pipe: _Pipe) -> None:
        if not pipe.has_ended:
            pipe.has_ended = True
            self._send(channel, b"")
