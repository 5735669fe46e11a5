"""`Pool` and `ThreadPool`, whose workers take turns."""

from __future__ import annotations

import functools
import itertools
import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from types import GenericAlias
from typing import Any, Self

from toolcell_wasi import pool, scheduler
from toolcell_wasi.processes import timeouts, workers

__all__ = ["Pool", "ThreadPool"]

Function = Callable[..., Any]
Callback = Callable[[Any], object] | None
_is_done = Future.done


def mapstar(function: Function, chunk: tuple[Any, ...]) -> list[Any]:
    return list(map(function, chunk))


def starmapstar(function: Function, chunk: tuple[Any, ...]) -> list[Any]:
    return list(itertools.starmap(function, chunk))


class ApplyResult:
    __class_getitem__: Any = classmethod(GenericAlias)

    def __init__(self, callback: Callback, error_callback: Callback) -> None:
        self._callback, self._error_callback = callback, error_callback
        self._future = pool.PolledFuture()
        self._stopwatch = timeouts.Stopwatch()
        self._has_timed_out = False

    def _follow(self, parts: list[Future[Any]], combine: Callable[[list[Any]], Any]) -> None:
        """Arranges for the result to be set once all of its parts are there."""
        finished = itertools.count(1)

        def note(part: Future[Any] | None) -> None:
            if next(finished) <= len(parts) or any(part.cancelled() for part in parts):
                return
            errors = (part.exception() for part in parts)
            error = next((error for error in errors if error is not None), None)
            if error is None:
                value = combine([part.result() for part in parts])
                self._future.set_result(value)
                if self._callback and parts:
                    self._callback(value)
            else:
                self._future.set_exception(error)
                if self._error_callback:
                    self._error_callback(error)

        for part in parts:
            part.add_done_callback(note)
        note(None)

    def ready(self) -> bool:
        has_timed_out, self._has_timed_out = self._has_timed_out, False
        return not has_timed_out and self._future.done()

    def successful(self) -> bool:
        if not _is_done(self._future):
            raise ValueError(f"{self!r} not ready")
        return self._future.exception() is None

    def wait(self, timeout: float | None = None) -> None:
        self._has_timed_out = not self._stopwatch.wait(lambda: _is_done(self._future), timeout)

    def get(self, timeout: float | None = None) -> Any:
        self.wait(timeout)
        if not self.ready():
            raise multiprocessing.TimeoutError
        return self._future.result()


AsyncResult = MapResult = ApplyResult


class IMapIterator:
    """Reads its input only as far as the workers need, so that the input may be endless."""

    def __init__(self, owner: Pool, function: Function, items: Iterable[Any], size: int) -> None:
        if size < 1:
            raise ValueError(f"Chunksize must be 1+, not {size}")
        self._owner, self._function = owner, function
        self._chunks = itertools.batched(items, size, strict=False)
        self._stopwatch = timeouts.Stopwatch()
        self._parts: deque[Future[Any]] = deque()
        self._results: deque[Any] = deque()
        for _ in range(owner._processes):
            self._submit_next()

    def _submit_next(self, finished: Future[Any] | None = None) -> None:
        if self._owner._is_terminated:
            return
        try:
            chunk = next(self._chunks)
        except StopIteration:
            return
        except Exception as error:
            self._parts.append(Future())
            self._parts[-1].set_exception(error)
            return
        self._parts.append(self._owner._submit(self._stopwatch, mapstar, self._function, chunk))
        self._parts[-1].add_done_callback(self._submit_next)

    def __iter__(self) -> Self:
        return self

    def next(self, timeout: float | None = None) -> Any:
        if not self._results:
            if not self._parts:
                raise StopIteration
            if not self._stopwatch.wait(lambda: _is_done(self._parts[0]), timeout):
                raise multiprocessing.TimeoutError
            self._results.extend(self._parts.popleft().result())
        return self._results.popleft()

    __next__ = next


IMapUnorderedIterator = IMapIterator


class Pool:
    def __init__(
        self,
        processes: int | None = None,
        initializer: Function | None = None,
        initargs: Iterable[Any] = (),
        maxtasksperchild: int | None = None,
        context: Any = None,
    ) -> None:
        self._open(processes)
        if maxtasksperchild is not None and maxtasksperchild <= 0:
            raise ValueError("maxtasksperchild must be a positive int or None")
        if multiprocessing.current_process().daemon:
            raise AssertionError("daemonic processes are not allowed to have children")
        make_handle = functools.partial(workers.new_handle, context, for_pool=True)
        self._task = workers.Workers(make_handle, initializer, initargs, maxtasksperchild).task

    def _open(self, processes: int | None, *initialization: Any) -> None:
        self._processes = (os.process_cpu_count() or 1) if processes is None else processes
        if self._processes < 1:
            raise ValueError("Number of processes must be at least 1")
        self._jobs = pool.ThreadPoolExecutor(self._processes, "", *initialization)
        self._is_closed = self._is_terminated = False

    def _check_running(self) -> None:
        if self._is_closed:
            raise ValueError("Pool not running")

    def _submit(self, stopwatch: timeouts.Stopwatch, /, *call: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        task = self._task(*call, **kwargs)
        self._jobs.enqueue(future, lambda: stopwatch.run(task), kind=self)
        return future

    def apply(self, func: Function, args: Iterable[Any] = (), kwds: Any = None) -> Any:
        return self.apply_async(func, args, kwds).get()

    def apply_async(
        self,
        func: Function,
        args: Iterable[Any] = (),
        kwds: Any = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> ApplyResult:
        self._check_running()
        result = ApplyResult(callback, error_callback)
        part = self._submit(result._stopwatch, func, *args, **kwds or {})
        result._follow([part], lambda values: values[0])
        return result

    def _map_async(
        self,
        mapper: Function,
        func: Function,
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> ApplyResult:
        self._check_running()
        items = list(iterable)
        size = max(chunksize or -(-len(items) // (4 * self._processes)), 1)
        result = ApplyResult(callback, error_callback)
        chunks = itertools.batched(items, size, strict=False)
        parts = [self._submit(result._stopwatch, mapper, func, chunk) for chunk in chunks]
        result._follow(parts, lambda lists: list(itertools.chain.from_iterable(lists)))
        return result

    map_async = functools.partialmethod(_map_async, mapstar)
    starmap_async = functools.partialmethod(_map_async, starmapstar)

    def map(self, func: Function, iterable: Iterable[Any], chunksize: int | None = None) -> Any:
        return self.map_async(func, iterable, chunksize).get()

    def starmap(self, func: Function, iterable: Iterable[Any], chunksize: int | None = None) -> Any:
        return self.starmap_async(func, iterable, chunksize).get()

    def imap(self, func: Function, iterable: Iterable[Any], chunksize: int = 1) -> IMapIterator:
        self._check_running()
        return IMapIterator(self, func, iterable, chunksize)

    imap_unordered = imap

    def close(self) -> None:
        self._is_closed = True

    def terminate(self) -> None:
        self._is_closed = self._is_terminated = True
        self._jobs.shutdown(wait=False, cancel_futures=True)

    def join(self) -> None:
        if not self._is_closed:
            raise ValueError("Pool is still running")
        scheduler.wait_until(self._jobs.is_idle)

    def __enter__(self) -> Self:
        self._check_running()
        return self

    def __exit__(self, *exception: object) -> None:
        self.terminate()

    def __reduce__(self) -> Any:
        raise NotImplementedError("pool objects cannot be passed between processes or pickled")


class ThreadPool(Pool):
    def __init__(
        self,
        processes: int | None = None,
        initializer: Function | None = None,
        initargs: Iterable[Any] = (),
    ) -> None:
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        self._open(processes, initializer, tuple(initargs))
        self._task = functools.partial
