"""`ProcessPoolExecutor`, whose workers take turns."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import Any

from toolcell_wasi import pool
from toolcell_wasi.processes import timeouts, workers


class BrokenProcessPool(BrokenExecutor):
    pass


class _Future(pool.PolledFuture):
    def __init__(self) -> None:
        super().__init__()
        self.stopwatch = timeouts.Stopwatch()

    def _wait(self, timeout: float | None) -> None:
        if not self.stopwatch.wait(functools.partial(Future.done, self), timeout):
            raise TimeoutError

    def result(self, timeout: float | None = None) -> Any:
        self._wait(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        return super().exception()


_Future.__name__ = "Future"


def _run_chunk(function: Callable[..., Any], chunk: tuple[Any, ...]) -> list[Any]:
    return [function(*arguments) for arguments in chunk]


def _run_task(task: Callable[[], Any]) -> Any:
    try:
        return task()
    except workers.WorkerDied as error:
        raise BrokenProcessPool(str(error)) from error.__cause__


class ProcessPoolExecutor(Executor):
    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: Any = None,
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        *,
        max_tasks_per_child: int | None = None,
    ) -> None:
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        if max_tasks_per_child is not None and max_tasks_per_child <= 0:
            raise ValueError("max_tasks_per_child must be >= 1")
        self._max_workers = (os.process_cpu_count() or 1) if max_workers is None else max_workers
        self._jobs = pool.ThreadPoolExecutor(self._max_workers)
        make_handle = functools.partial(workers.new_handle, mp_context, for_pool=False)
        self._settings = (make_handle, initializer, initargs, max_tasks_per_child)

    @functools.cached_property
    def _workers(self) -> workers.Workers:
        """Forks at the first task, as the real executor does."""
        return workers.Workers(*self._settings)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = _Future()
        task = functools.partial(_run_task, self._workers.task(fn, *args, **kwargs))
        self._jobs.enqueue(future, lambda: future.stopwatch.run(task), kind=self)
        return future

    def map(
        self,
        fn: Callable[..., Any],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[Any]:
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        chunks = itertools.batched(zip(*iterables, strict=False), chunksize, strict=False)
        run = functools.partial(_run_chunk, fn)
        results = super().map(run, chunks, timeout=timeout, buffersize=buffersize)
        return (result for chunk in results for result in chunk)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._jobs.shutdown(wait, cancel_futures=cancel_futures)

    def terminate_workers(self) -> None:
        self.shutdown(wait=False, cancel_futures=True)

    kill_workers = terminate_workers
