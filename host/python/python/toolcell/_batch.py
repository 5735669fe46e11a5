"""Feeds a batch from a Python iterator, on the thread that asks for its results."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sized
from typing import Any, NamedTuple

from toolcell import _native
from toolcell._calls import Calls
from toolcell._result import Result

Job = str | Mapping[str, Any]


class Progress(NamedTuple):
    """How far a batch has come.

    `finished` counts the jobs that have a result, and the next four fields divide those by their
    status. `earlier` counts those whose result was already in `out` when the batch was resumed.
    `total` is the number of jobs, or None if they come from an iterator that has no length.
    """

    finished: int
    succeeded: int
    failed: int
    timed_out: int
    pending_approval: int
    earlier: int
    running: int
    total: int | None


def run_batch(
    open_batch: Callable[[], _native.Batch],
    calls: Calls,
    jobs: Iterable[Job],
    on_progress: Callable[[Progress], object] | None,
) -> Generator[Result, None, None]:
    total = len(jobs) if isinstance(jobs, Sized) else None
    numbered = enumerate(jobs)
    batch = open_batch()
    is_complete = False
    with calls.serving(batch.run_id_prefix, None):
        try:
            while True:
                _fill(batch, numbered)
                ended = batch.next()
                if ended is None:
                    break
                result = Result(*ended)
                calls.cancel_waiting(batch.run_id_prefix, result.run_id)
                if on_progress:
                    on_progress(Progress(**json.loads(batch.progress()), total=total))
                yield result
            is_complete = not batch.has_failed()
        finally:
            batch.close(is_complete)


def _fill(batch: _native.Batch, numbered: Iterator[tuple[int, Job]]) -> None:
    """Takes as many jobs from the iterator as the batch has room for."""
    while batch.has_room() and (entry := next(numbered, None)) is not None:
        position, job = entry
        fields: dict[str, Any] = {"id": position}
        try:
            if not isinstance(job, str | Mapping):
                raise TypeError(f"a job is a str or a dict, and not {type(job).__name__}")
            fields.update({"code": job} if isinstance(job, str) else job)
            line = json.dumps(fields, default=os.fspath, allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            shown_id = fields["id"] if isinstance(fields["id"], str | int) else position
            batch.refuse(json.dumps(shown_id), f"the job is not valid JSON: {error}")
        else:
            batch.submit(line, position)
