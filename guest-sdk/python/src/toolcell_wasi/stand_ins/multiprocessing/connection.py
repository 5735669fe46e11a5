"""Pipes between imitated processes. A pipe holds any number of messages."""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Buffer, Callable, Iterable
from typing import Any, Self

from toolcell_wasi import scheduler, unsupported
from toolcell_wasi.processes.workers import pickled

# Each entry tells whether the process with that sentinel has ended.
sentinels: dict[int, Callable[[], bool]] = {}

Listener = Client = unsupported.network


class _End:
    """One end of a pipe, on which several processes may have a handle."""

    def __init__(self) -> None:
        self.inbox: deque[bytes] = deque()
        self.open_handles = 0


class Connection:
    def __init__(self, own: _End, other: _End, *, readable: bool, writable: bool) -> None:
        self._own, self._other = own, other
        self.readable, self.writable = readable, writable
        self.closed = False
        own.open_handles += 1

    def _inherited(self) -> Connection:
        """Returns the handle that a new process gets."""
        if self.closed:
            return self
        return Connection(self._own, self._other, readable=self.readable, writable=self.writable)

    def _check(self, is_allowed: bool, problem: str) -> None:
        if self.closed:
            raise OSError("handle is closed")
        if not is_allowed:
            raise OSError(f"connection is {problem}")

    def _is_ready(self) -> bool:
        return bool(self._own.inbox) or not self._other.open_handles

    def send_bytes(self, buf: Buffer, offset: int = 0, size: int | None = None) -> None:
        self._check(self.writable, "read-only")
        if not self._other.open_handles:
            raise BrokenPipeError("the other end of the pipe is closed")
        self._other.inbox.append(bytes(buf)[offset:][:size])

    def send(self, obj: Any) -> None:
        self.send_bytes(pickled(obj))

    def poll(self, timeout: float | None = 0.0) -> bool:
        self._check(self.readable, "write-only")
        return bool(wait([self], timeout))

    def recv_bytes(self, maxlength: int | None = None) -> bytes:
        self.poll(None)
        if not self._own.inbox:
            raise EOFError
        if maxlength is not None and len(self._own.inbox[0]) > maxlength:
            raise OSError("bad message length")
        return self._own.inbox.popleft()

    def recv(self) -> Any:
        return pickle.loads(self.recv_bytes())

    def close(self) -> None:
        self._own.open_handles -= not self.closed
        self.closed = True

    __del__ = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("in the WASI sandbox, pass a pipe to Process or to a pool's initializer")


def Pipe(duplex: bool = True) -> tuple[Connection, Connection]:
    one, other = _End(), _End()
    return (
        Connection(one, other, readable=True, writable=duplex),
        Connection(other, one, readable=duplex, writable=True),
    )


def wait(object_list: Iterable[Any], timeout: float | None = None) -> list[Any]:
    """Waits until one of the connections has a message or one of the processes has ended."""
    waited = [(it, sentinels[it] if isinstance(it, int) else it._is_ready) for it in object_list]

    def ready() -> list[Any]:
        return [source for source, is_ready in waited if is_ready()]

    if timeout == 0 and not scheduler.running and not ready():
        # A loop that polls is waiting.
        scheduler.start_job()
    scheduler.wait_until(lambda: bool(ready()), timeout)
    return ready()
