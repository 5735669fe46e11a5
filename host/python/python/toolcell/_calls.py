"""Calls the user's functions, on threads of the native module."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import logging
import os
import threading
from collections.abc import Awaitable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from concurrent.futures import Future

    from toolcell._signature import Signature

_log = logging.getLogger("toolcell")


@functools.cache
def _background_loop(process: int) -> AbstractEventLoop:
    """One for all blocking runs, since a client or lock belongs to the loop that first used it."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="toolcell tools", daemon=True).start()
    return loop


class _Run:
    def __init__(self, loop: AbstractEventLoop | None) -> None:
        self.loop, self.context = loop, contextvars.copy_context()
        self.waiting: set[Future[Any]] = set()


class Calls:
    def __init__(self, signatures: list[Signature]) -> None:
        self._signatures = {signature.name: signature for signature in signatures}
        self._runs: dict[str, _Run] = {}
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def serving(self, run_id: str, loop: AbstractEventLoop | None) -> Iterator[None]:
        """Async functions run on `loop`, and are cancelled when the run is over."""
        self._runs[run_id] = run = _Run(loop)
        try:
            yield
        finally:
            with self._lock:
                del self._runs[run_id]
            for future in list(run.waiting):
                future.cancel()

    def dispatch(self, run_id: str, key: str, name: str, arguments: str) -> tuple[bool, str]:
        signature = self._signatures[name]
        try:
            context = self._runs[run_id].context.copy()
            result = context.run(signature.call, arguments, key)
            if isinstance(result, Awaitable):
                result = context.run(self._wait, run_id, result)
            return True, signature.encode(result)
        except BaseException as error:
            # The script gets no traceback, which would show it the host's code.
            _log.debug("the tool %s failed", name, exc_info=True)
            return False, f"{type(error).__name__}: {error}".encode(errors="replace").decode()

    def _wait(self, run_id: str, awaitable: Awaitable[Any]) -> Any:
        import asyncio

        async def wait() -> Any:
            return await awaitable

        with self._lock:
            run = self._runs[run_id]
            loop = run.loop or _background_loop(os.getpid())
            future = asyncio.run_coroutine_threadsafe(wait(), loop)
            run.waiting.add(future)
        try:
            return future.result()
        finally:
            run.waiting.discard(future)
