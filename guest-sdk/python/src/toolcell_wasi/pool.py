"""Puts `ThreadPoolExecutor` on top of the scheduler."""

from __future__ import annotations

import concurrent.futures.thread
import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from toolcell_wasi import scheduler, threads

# This is the most workers that the standard pool picks by itself.
_DEFAULT_WORKERS = 32
_pool_numbers = itertools.count()


class PolledFuture(Future[Any]):
    _polls = 0

    def done(self) -> bool:
        # A loop that polls is waiting.
        self._polls += 1
        if self._polls > 1 and not super().done() and not scheduler.running:
            scheduler.start_job()
        return super().done()


PolledFuture.__name__ = "Future"


class ThreadPoolExecutor(Executor):
    def __init__(
        self,
        max_workers: int | None = None,
        thread_name_prefix: str = "",
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        self._max_workers = max_workers or _DEFAULT_WORKERS
        self._prefix = thread_name_prefix or f"ThreadPoolExecutor-{next(_pool_numbers)}"
        self._initializer = initializer
        self._initargs = initargs
        self._workers: list[threading.Thread] = []
        self._busy = 0
        self._unfinished: set[Future[Any]] = set()
        self._shutdown = False

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = PolledFuture()
        self.enqueue(future, lambda: fn(*args, **kwargs), kind=threads.kind_of(fn))
        return future

    def enqueue(self, future: Future[Any], task: Callable[[], Any], *, kind: object) -> None:
        """Queues a job that gives the task's outcome to `future`."""
        if self._shutdown:
            raise RuntimeError("cannot schedule new futures after shutdown")
        self._unfinished.add(future)
        scheduler.queued.append(
            scheduler.Job(
                lambda: self._work(future, task), kind, lambda: self._busy < self._max_workers
            )
        )

    def is_idle(self) -> bool:
        return not self._unfinished

    def _work(self, future: Future[Any], task: Callable[[], Any]) -> None:
        # Jobs end in the reverse of the order they start, so the idle workers are the last ones.
        is_new = self._busy == len(self._workers)
        if is_new:
            self._workers.append(threading.Thread(name=f"{self._prefix}_{self._busy}"))

        def body() -> None:
            wanted = future.set_running_or_notify_cancel()
            try:
                if is_new and self._initializer:
                    self._initializer(*self._initargs)
                if wanted:
                    future.set_result(task())
            except scheduler.Stuck:
                raise
            except BaseException as error:
                if wanted:
                    future.set_exception(error)

        self._busy += 1
        try:
            threads.run_as(self._workers[self._busy - 1], body)
        finally:
            self._busy -= 1
            self._unfinished.discard(future)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._shutdown = True
        if cancel_futures:
            for future in list(self._unfinished):
                future.cancel()
        if wait:
            scheduler.wait_until(self.is_idle)


def install() -> None:
    for module in (concurrent.futures, concurrent.futures.thread):
        vars(module)["ThreadPoolExecutor"] = ThreadPoolExecutor
