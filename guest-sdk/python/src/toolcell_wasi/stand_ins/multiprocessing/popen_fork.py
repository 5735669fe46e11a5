"""Starts a `multiprocessing.Process` as a job, which runs once the script waits."""

from __future__ import annotations

import multiprocessing
import signal
import sys
import threading
import traceback
from typing import Any

from toolcell_wasi import scheduler, threads
from toolcell_wasi.processes import forking, timeouts

from .connection import sentinels


def _exit_code_of(handle: Any) -> int:
    try:
        handle.run()
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return (request.code or 0) & 0xFF
        print(request.code, file=sys.stderr)
        return 1
    except scheduler.Stuck:
        raise
    except BaseException:
        print(f"Process {handle.name}:", file=sys.stderr)
        traceback.print_exc()
        return 1
    return 0


class Popen:
    def __init__(self, handle: Any) -> None:
        self._process, attributes = forking.Fork(vars(handle)).child()
        own_handle = object.__new__(type(handle))
        vars(own_handle).update(attributes)
        self._process.registered["_current_process"] = own_handle
        self.pid = self.sentinel = self._process.pid
        self.returncode: int | None = None
        self.polls = 0
        self._has_timed_out = False
        self._stopwatch = timeouts.Stopwatch()
        sentinels[self.sentinel] = lambda: self.returncode is not None
        # `Process.start` has just polled the other children, which was no wait for them.
        for sibling in vars(multiprocessing.process)["_children"]:
            sibling._popen.polls = 0
        self._job = threads.queue_thread(
            threading.Thread(name="MainThread"),
            lambda: self._stopwatch.run(lambda: self._run(own_handle)),
            kind=threads.kind_of(handle._target or type(handle)),
            is_daemon=handle.daemon,
        )

    def _run(self, own_handle: Any) -> None:
        # A daemon that is given up keeps this exit code.
        code = -signal.SIGTERM.value
        try:
            with self._process.running():
                code = _exit_code_of(own_handle)
        finally:
            self._end(code)

    def _end(self, code: int) -> None:
        self.returncode = code
        for pipe in self._process.handles:
            pipe.close()
        # These hold the process's copy of the script's data.
        del self._process, self._job

    def poll(self) -> int | None:
        if self.returncode is None and not scheduler.running:
            # A loop that polls `is_alive` is waiting.
            self.polls += 1
            if self.polls > 1:
                scheduler.start_job()
        # The first look after a wait that timed out finds the process alive.
        if self._has_timed_out and not self.polls:
            self.polls = 1
            return None
        return self.returncode

    def wait(self, timeout: float | None = None) -> int | None:
        self._has_timed_out = not self._stopwatch.wait(lambda: self.returncode is not None, timeout)
        self.polls = 0
        return None if self._has_timed_out else self.returncode

    def _stop(self, number: int) -> None:
        if self.returncode is None:
            if self._job not in scheduler.queued:
                raise scheduler.stuck()
            scheduler.queued.remove(self._job)
            self._end(-int(number))
        elif self._has_timed_out:
            self.returncode = -int(number)
        self._has_timed_out = False

    def interrupt(self) -> None:
        self._stop(signal.SIGINT)

    def terminate(self) -> None:
        self._stop(signal.SIGTERM)

    def kill(self) -> None:
        self._stop(signal.SIGKILL)

    def close(self) -> None:
        pass
