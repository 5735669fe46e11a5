"""Reports that a wait has timed out, although the work that it waited for ran to its end."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic
from typing import Any

from toolcell_wasi import scheduler


class Stopwatch:
    """Times work by itself, without the other work that a real process would have run beside it."""

    def __init__(self) -> None:
        self._longest = 0.0

    def run(self, work: Callable[[], Any]) -> Any:
        start = monotonic()
        try:
            return work()
        finally:
            self._longest = max(self._longest, monotonic() - start)

    def wait(self, is_done: Callable[[], bool], timeout: float | None) -> bool:
        """Waits for the work, and returns whether it would have ended within the timeout."""
        if is_done() or (timeout is not None and timeout <= 0):
            return is_done()
        self._longest = 0.0
        if timeout is not None:
            while not is_done() and scheduler.start_job():
                pass
        return scheduler.wait_until(is_done, timeout) and (not timeout or self._longest <= timeout)
