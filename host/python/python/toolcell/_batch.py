"""Feeds a batch from a Python iterator, on the thread that asks for its results."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sized
from typing import Any, NamedTuple

from toolcell import _native, _values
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
    needs_ids: bool,
) -> Generator[Result, None, None]:
    total = len(jobs) if isinstance(jobs, Sized) else None
    numbered = enumerate(jobs)
    batch = open_batch()
    is_complete = False
    iterator_error = None
    with calls.serving(batch.run_id_prefix, None):
        try:
            while True:
                try:
                    if iterator_error is None:
                        _fill(batch, numbered, needs_ids)
                except Exception as error:
                    # The jobs that were already taken still get to their end.
                    iterator_error = error
                ended = batch.next()
                if ended is None:
                    break
                result = Result(*ended)
                calls.cancel_waiting(batch.run_id_prefix, result.run_id)
                if on_progress:
                    on_progress(Progress(**json.loads(batch.progress()), total=total))
                yield result
            if iterator_error is not None:
                raise iterator_error
            is_complete = not batch.has_failed()
        finally:
            batch.close(is_complete)


def _fill(batch: _native.Batch, numbered: Iterator[tuple[int, Job]], needs_ids: bool) -> None:
    """Takes as many jobs from the iterator as the batch has room for."""
    while batch.has_room() and (entry := next(numbered, None)) is not None:
        position, job = entry
        if needs_ids and not (isinstance(job, Mapping) and "id" in job):
            # A position would name another job once the list has changed, and a resumed batch
            # would then skip a job that never ran and repeat one that did.
            raise ValueError(
                f'with out, each job must be a dict with an "id"; job {position} is not'
            )
        fields: dict[str, Any] = {"id": position}
        try:
            if not isinstance(job, str | Mapping):
                raise TypeError(f"a job is a str or a dict, and not {type(job).__name__}")
            fields.update({"code": job} if isinstance(job, str) else job)
            line = _values.dumps_request(fields)
        except (TypeError, ValueError, RecursionError, OSError) as error:
            shown_id = fields["id"] if isinstance(fields["id"], str | int) else position
            batch.refuse(json.dumps(shown_id), f"the job is not valid JSON: {error}")
        else:
            batch.submit(line, position)


def pass_at_k(results: Iterable[Result], k: int = 1) -> float:
    """Estimate the chance that one of `k` solutions of a task passes, from a batch's results.

    Results without a verdict are left out. It raises ValueError unless every task has `k` verdicts.
    """
    tasks: defaultdict[str | None, list[bool]] = defaultdict(list)
    for result in results:
        if result.verdict is not None:
            tasks[result.task].append(result.verdict == "passed")
    if not 1 <= k <= min(map(len, tasks.values()), default=0):
        raise ValueError(f"pass@{k} needs {k} verdicts for each task")
    all_fail = [
        math.comb(tries.count(False), k) / math.comb(len(tries), k) for tries in tasks.values()
    ]
    return 1 - sum(all_fail) / len(all_fail)
