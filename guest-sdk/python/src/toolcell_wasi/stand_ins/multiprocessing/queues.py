"""The queues of `multiprocessing`, which carry pickled copies of their items."""

from __future__ import annotations

import pickle
import queue
from types import GenericAlias
from typing import Any

from toolcell_wasi import scheduler
from toolcell_wasi.processes.workers import pickled

from .synchronize import Inherited

__all__ = ["JoinableQueue", "Queue", "SimpleQueue"]


class Queue(Inherited):
    __class_getitem__: Any = classmethod(GenericAlias)

    def __init__(self, maxsize: int = 0, *, ctx: Any = None) -> None:
        self._items: queue.Queue[bytes] = queue.Queue(maxsize)
        # Closing a queue affects only the process that closes it.
        self._closed_in: list[object] = []
        self._polls = 0

    def _check_open(self) -> None:
        if scheduler.process in self._closed_in:
            raise ValueError(f"Queue {self!r} is closed")

    def _note_poll(self) -> None:
        """Starts a job if the script keeps looking at an empty queue, which is a way to wait."""
        self._polls = self._polls + 1 if self._items.empty() else 0
        if self._polls > 2 and not scheduler.running:
            scheduler.start_job()

    def put(self, obj: Any, block: bool = True, timeout: float | None = None) -> None:
        self._check_open()
        self._items.put(pickled(obj), block, timeout)

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        self._check_open()
        self._note_poll()
        return pickle.loads(self._items.get(block, timeout))

    def put_nowait(self, obj: Any) -> None:
        self.put(obj, block=False)

    def get_nowait(self) -> Any:
        return self.get(block=False)

    def qsize(self) -> int:
        self._note_poll()
        return self._items.qsize()

    def empty(self) -> bool:
        return self.qsize() == 0

    def full(self) -> bool:
        return self._items.full()

    def close(self) -> None:
        self._closed_in.append(scheduler.process)

    def join_thread(self) -> None:
        """Does nothing, since no thread feeds this queue."""

    cancel_join_thread = join_thread


class JoinableQueue(Queue):
    def task_done(self) -> None:
        self._items.task_done()

    def join(self) -> None:
        self._items.join()


class SimpleQueue(Queue):
    pass
