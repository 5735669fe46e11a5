"""The workers of a process pool. They get pickled tasks and give back pickled results."""

from __future__ import annotations

import functools
import multiprocessing
import pickle
import traceback
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

from toolcell_wasi import scheduler
from toolcell_wasi.processes import forking


class RemoteTraceback(Exception):
    """Shows where a worker raised an exception, which loses its own traceback when pickled."""


class WorkerDied(Exception):
    """A worker's initializer has failed."""


def pickled(value: Any) -> bytes:
    """Returns the message that carries a value to another process."""
    return bytes(ForkingPickler.dumps(value))


def copied(value: Any) -> Any:
    """Returns what another process would receive for a value."""
    return pickle.loads(pickled(value))


def _reraise(error: BaseException) -> None:
    raise error


class Workers:
    """Starts a worker only when all others are busy, which takes a task that waits."""

    def __init__(
        self,
        make_handle: Callable[[], Any],
        initializer: Callable[..., object] | None,
        arguments: Any,
        max_tasks: int | None,
    ) -> None:
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        self._make_handle = make_handle
        self._fork = forking.Fork((initializer, tuple(arguments)))
        self._max_tasks = max_tasks
        self._idle: list[tuple[forking.Process, int]] = []

    def task(self, function: Any, /, *args: Any, **kwargs: Any) -> Callable[[], Any]:
        """Pickles a call now, and returns a function that has a worker make it."""
        try:
            return functools.partial(self._run, pickled((function, args, kwargs)))
        except Exception as error:
            return functools.partial(_reraise, error)

    def _start_worker(self) -> forking.Process:
        process, (initializer, arguments) = self._fork.child()
        process.registered["_current_process"] = self._make_handle()
        if initializer is not None:
            with process.running():
                try:
                    initializer(*arguments)
                except Exception as error:
                    raise WorkerDied("the initializer of a worker process failed") from error
        return process

    def _run(self, call: bytes) -> Any:
        process, finished = self._idle.pop() if self._idle else (self._start_worker(), 0)
        with process.running():
            try:
                function, args, kwargs = pickle.loads(call)
                outcome, trace = function(*args, **kwargs), None
            except scheduler.Stuck:
                raise
            except BaseException as error:
                entry = error.__traceback__ and error.__traceback__.tb_next
                trace = "".join(traceback.format_exception(type(error), error, entry))
                outcome = error
            finally:
                if finished + 1 != self._max_tasks:
                    self._idle.append((process, finished + 1))
            reply = pickled(outcome)
        if trace is None:
            return pickle.loads(reply)
        raise pickle.loads(reply) from RemoteTraceback(f'\n"""\n{trace}"""')


def new_handle(context: Any, *, for_pool: bool) -> Any:
    """Returns what `current_process` gives in a worker."""
    handle = (context or multiprocessing.get_context()).Process(daemon=for_pool)
    if for_pool:
        handle.name = handle.name.replace("Process", "PoolWorker")
    return handle
