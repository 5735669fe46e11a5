"""Gives asyncio a loop that waits on the host, since the standard loop needs a socket pair."""

from __future__ import annotations

import asyncio
from typing import Any, NoReturn

from toolcell_wasi import scheduler, unsupported


class _Selector:
    # This counts rounds without a pause, so that a task spinning on sleep(0) cannot starve a job.
    _busy_rounds = 0

    def select(self, timeout: float | None) -> list[Any]:
        # Jobs wait until the loop is idle, so that a whole gather is queued and can overlap.
        if timeout != 0 and scheduler.queued and _start_job_outside_loop():
            return []
        if scheduler.receive(timeout):
            while scheduler.receive(0):
                pass
        elif scheduler.queued:
            self._busy_rounds += 1
            if self._busy_rounds % 100 == 0:
                _start_job_outside_loop()
        return []


def _start_job_outside_loop() -> bool:
    """Hides the loop from a job, which stands for another thread and may start its own."""
    loop = asyncio.get_running_loop()
    asyncio._set_running_loop(None)
    try:
        return scheduler.start_job()
    finally:
        asyncio._set_running_loop(loop)


class EventLoop(asyncio.BaseEventLoop):
    def __init__(self) -> None:
        super().__init__()
        self._selector = _Selector()

    def _process_events(self, events: list[Any]) -> None:
        """Does nothing, since the selector has already delivered the replies."""

    def _write_to_self(self) -> None:
        """Does nothing, since there is no other thread that could wake the loop."""

    async def shutdown_default_executor(self, timeout: float | None = None) -> None:
        executor = self._default_executor  # type: ignore[attr-defined]
        if executor is not None:
            executor.shutdown()

    async def _make_subprocess_transport(self, *args: Any, **kwargs: Any) -> NoReturn:
        unsupported.processes()


def install() -> None:
    events: Any = asyncio.events
    type(events._get_event_loop_policy())._loop_factory = EventLoop
