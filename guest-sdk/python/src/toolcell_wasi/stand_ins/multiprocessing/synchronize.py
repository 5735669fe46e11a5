"""The locks of `multiprocessing`, on top of those of `threading`."""

from __future__ import annotations

import threading
from multiprocessing import context
from typing import Any

SEM_VALUE_MAX = 2**31 - 1


class Inherited:
    """A process can get such an object when it starts, and not through a pickle."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        context.assert_spawning(self)


class _Lock(Inherited):
    _lock: Any

    def acquire(self, block: bool = True, timeout: float | None = None) -> bool:
        options = {"timeout": max(timeout, 0)} if block and timeout is not None else {}
        return bool(self._lock.acquire(block, **options))

    __enter__ = acquire

    def release(self) -> None:
        try:
            self._lock.release()
        except RuntimeError:
            raise ValueError("semaphore or lock released too many times") from None

    def __exit__(self, *exception: object) -> None:
        self.release()

    def locked(self) -> bool:
        return bool(self._lock.locked())


class Lock(_Lock):
    def __init__(self, *, ctx: Any = None) -> None:
        self._lock = threading.Lock()


class RLock(_Lock):
    def __init__(self, *, ctx: Any = None) -> None:
        self._lock = threading.RLock()


class Semaphore(_Lock):
    def __init__(self, value: int = 1, *, ctx: Any = None) -> None:
        self._lock = threading.Semaphore(value)

    def get_value(self) -> int:
        return int(self._lock._value)

    def locked(self) -> bool:
        return self.get_value() == 0


class BoundedSemaphore(Semaphore):
    def __init__(self, value: int = 1, *, ctx: Any = None) -> None:
        self._lock = threading.BoundedSemaphore(value)


class Condition(Inherited, threading.Condition):
    def __init__(self, lock: _Lock | None = None, *, ctx: Any = None) -> None:
        super().__init__(lock._lock if lock else None)


class Event(Inherited, threading.Event):
    def __init__(self, *, ctx: Any = None) -> None:
        super().__init__()


class Barrier(Inherited, threading.Barrier):
    def __init__(
        self, parties: int, action: Any = None, timeout: float | None = None, *, ctx: Any = None
    ) -> None:
        super().__init__(parties, action, timeout)
