"""Puts `threading` on top of the scheduler. It has to be installed before anything makes a lock."""

from __future__ import annotations

import _threading_local
import itertools
import threading
import time
from collections.abc import Callable
from typing import Any

import _toolcell as host
from toolcell_wasi import scheduler

_internals: Any = threading
_idents = itertools.count(threading.get_ident() + 1)
_ident_stack = [threading.get_ident()]
_real_sleep = time.sleep


class _Signal:
    """A lock that one thread takes and another releases to wake it."""

    def __init__(self) -> None:
        self._locked = False

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if self._locked and not (
            blocking
            and scheduler.wait_until(lambda: not self._locked, None if timeout < 0 else timeout)
        ):
            return False
        self._locked = True
        return True

    def release(self) -> None:
        if not self._locked:
            raise RuntimeError("release unlocked lock")
        self._locked = False

    def locked(self) -> bool:
        return self._locked


class Lock(_Signal):
    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        acquired = super().acquire(blocking, timeout)
        scheduler.locks_held += acquired
        return acquired

    __enter__ = acquire

    def release(self) -> None:
        super().release()
        scheduler.locks_held -= 1

    def __exit__(self, *exception: object) -> None:
        self.release()


class RLock(_internals._PyRLock):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._block = Lock()


def _count_empty_semaphores() -> None:
    """Counts a semaphore with no permits left as a held lock, since it blocks jobs as one does."""
    semaphore = _internals.Semaphore

    def get(self: Any) -> int:
        permits: int = self._permits
        return permits

    def put(self: Any, permits: int) -> None:
        scheduler.locks_held += (permits == 0) - (getattr(self, "_permits", None) == 0)
        self._permits = permits

    semaphore._value = property(get, put)


def run_as(thread: threading.Thread, work: Callable[[], None]) -> None:
    """Calls `work` with `thread` as the current thread."""
    record: Any = thread
    if record._ident is None:
        record._ident = next(_idents)
    _ident_stack.append(record._ident)
    _internals._active[record._ident] = thread
    try:
        work()
    finally:
        del _internals._active[_ident_stack.pop()]


class _ThreadState:
    """Stands in for the handle of an operating system thread."""

    def __init__(self) -> None:
        self.finished = False
        self.polls = 0

    def is_done(self) -> bool:
        if not self.finished and not scheduler.running:
            # A loop that polls `is_alive` is waiting.
            self.polls += 1
            if self.polls > 1:
                scheduler.start_job()
        return self.finished

    def join(self, timeout: float | None = None) -> None:
        scheduler.wait_until(lambda: self.finished, timeout)


class _ThreadJob(scheduler.Job):
    __slots__ = ("daemon",)
    daemon: bool


def queue_thread(
    thread: threading.Thread, work: Callable[[], None], *, kind: object, is_daemon: bool
) -> scheduler.Job:
    """Queues the whole life of a thread or a process as one job."""
    host.unsupported("threads")

    def run() -> None:
        try:
            run_as(thread, work)
        except scheduler.Stuck:
            # A daemon that waits for more work is normal, and nobody has to wait for it.
            if not is_daemon:
                raise
            scheduler.lost_a_thread = True

    job = _ThreadJob(run, kind)
    job.daemon = is_daemon
    scheduler.queued.append(job)
    return job


def _start_thread(thread: Any) -> None:
    if thread._started.is_set():
        raise RuntimeError("threads can only be started once")
    thread._ident = next(_idents)
    thread._os_thread_handle = state = _ThreadState()
    thread._started.set()

    def body() -> None:
        try:
            thread.run()
        except scheduler.Stuck:
            raise
        except BaseException:
            thread._invoke_excepthook(thread)
        finally:
            state.finished = True

    queue_thread(
        thread, body, kind=kind_of(thread._target or type(thread)), is_daemon=thread.daemon
    )


def kind_of(function: Any) -> object:
    """Returns what the lambdas, partials and bound methods of one function have in common."""
    while hasattr(function, "func"):
        # `asyncio.to_thread` wraps the function as `partial(context.run, function)`.
        through_context = getattr(function.func, "__qualname__", "") == "Context.run"
        function = function.args[0] if through_context else function.func
    return getattr(function, "__code__", function)


def _sleep(seconds: float) -> None:
    """Sleeps, and meanwhile runs the tasks of pools, which a sleeping script often waits for.

    It starts no thread, since a thread may loop until the script tells it to stop.
    """
    if not scheduler.queued or scheduler.running or scheduler.locks_held:
        return _real_sleep(seconds)
    deadline = time.monotonic() + seconds
    while scheduler.start_job(lambda job: not isinstance(job, _ThreadJob)):
        if time.monotonic() >= deadline:
            break
    return _real_sleep(max(deadline - time.monotonic(), 0))


def _finish_jobs() -> None:
    while scheduler.queued and scheduler.start_job(lambda job: not getattr(job, "daemon", False)):
        pass


def install() -> None:
    _internals.Lock = Lock
    _internals.RLock = RLock
    _internals._allocate_lock = _Signal
    _internals.get_ident = _internals.get_native_id = lambda: _ident_stack[-1]
    _internals.local = _threading_local.local
    vars(_threading_local)["RLock"] = RLock
    _internals.Thread.start = _start_thread
    _internals._shutdown = _finish_jobs
    _count_empty_semaphores()
    time.sleep = _sleep  # type: ignore[assignment]

    import queue

    # The queue that is written in C would block the only thread.
    vars(queue)["SimpleQueue"] = vars(queue)["_PySimpleQueue"]
