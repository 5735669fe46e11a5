"""Calls the user's functions, on threads of the native module."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import json
import logging
import os
import threading
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any

from toolcell._tool import NotMadeError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from concurrent.futures import Future

    from toolcell._signature import Signature

Approve = Callable[[dict[str, Any]], object]

_log = logging.getLogger("toolcell")
_ANSWERS = ("once", "run", "always", "deny", "later")
# These are never awaitable, and asking the abstract class takes longer than a quick tool.
_PLAIN_TYPES = frozenset([dict, list, str, int, float, bool, type(None)])


def answer_name(answer: object) -> str:
    """Returns the name of an answer. True approves, but other truthy values are an error."""
    if answer is None or isinstance(answer, bool):
        return {True: "once", False: "deny", None: "later"}[answer]
    if isinstance(answer, str) and answer in _ANSWERS:
        return answer
    raise ValueError(f"an answer must be True, False or one of {', '.join(_ANSWERS)}")


@functools.cache
def _background_loop(process: int) -> AbstractEventLoop:
    """Returns the loop on which the async tools of all blocking runs are called.

    They share one, since a client or lock belongs to the loop that first used it. `process` keys
    the cache, so that a forked child gets a loop of its own.
    """
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="toolcell tools", daemon=True).start()
    return loop


class _Run:
    """The loop and context in which the functions of one run, or of one batch, are called."""

    def __init__(self, calls: Calls, run_id: str, loop: AbstractEventLoop | None) -> None:
        self._calls = calls
        self._id = run_id
        self.loop = loop
        self.context = contextvars.copy_context()
        # The async calls that are under way, each with the id of the run that made it.
        self.waiting: dict[Future[Any], str] = {}

    def __enter__(self) -> None:
        if self._calls._runs.setdefault(self._id, self) is not self:
            raise ValueError("that run is still under way")

    def __exit__(self, *_: object) -> None:
        with self._calls._lock:
            del self._calls._runs[self._id]
        for future in list(self.waiting):
            future.cancel()


class Calls:
    def __init__(self, signatures: list[Signature]) -> None:
        self._signatures = {signature.name: signature for signature in signatures}
        self._runs: dict[str, _Run] = {}
        # The callers that wait for an answer of each conversation, in the order of their arrival.
        self._turns: dict[str, list[_Run]] = {}
        self._lock = threading.Lock()

    def serving(self, run_id: str, loop: AbstractEventLoop | None) -> _Run:
        """Lets a run call the functions. For a batch, `run_id` is the start of its runs' ids.

        Async functions run on `loop`, and are cancelled when the run is over.
        """
        return _Run(self, run_id, loop)

    @contextlib.contextmanager
    def serving_in_turn(self, conversation: str, loop: AbstractEventLoop | None) -> Iterator[None]:
        """Lets a conversation's runs, and those of its children, call the functions.

        Its messages are answered in order, so the caller that has waited longest is the one served.
        """
        run = _Run(self, conversation, loop)
        with self._lock:
            self._turns.setdefault(conversation, []).append(run)
            self._runs.setdefault(conversation, run)
        try:
            yield
        finally:
            with self._lock:
                self._turns[conversation].remove(run)
                if self._turns[conversation]:
                    self._runs[conversation] = self._turns[conversation][0]
                else:
                    del self._turns[conversation], self._runs[conversation]
            for future in list(run.waiting):
                future.cancel()

    def cancel_waiting(self, run_id_prefix: str, run_id: str) -> None:
        """Cancels the async calls of one run of a batch, once that run is over."""
        for future, caller in list(self._runs[run_id_prefix].waiting.items()):
            if caller == run_id:
                future.cancel()

    def _find(self, run_id: str) -> _Run | None:
        return self._runs.get(run_id) or self._runs.get(run_id.partition("-")[0] + "-")

    def _run(self, run_id: str) -> _Run:
        run = self._find(run_id)
        if run is None:
            raise RuntimeError("its run is over")
        return run

    def dispatch(
        self, run_id: str, conversation: str | None, key: str, name: str, arguments: str
    ) -> bytes | tuple[str, str]:
        """Returns the result's JSON, or else how far the call got and why it failed.

        The run and the conversation are those at the top, if the call is a child's.
        """
        if conversation and not self._find(run_id):
            run_id = conversation
        signature = self._signatures[name]
        outcome = "unknown"
        try:
            result = self.call(run_id, signature.call, arguments, key)
            outcome = "made"
            return signature.encode(result)
        except BaseException as error:
            # The script gets no traceback, which would show it the host's code.
            _log.debug("the tool %s failed", name, exc_info=True)
            if isinstance(error, NotMadeError):
                outcome = "not_made"
            return outcome, f"{type(error).__name__}: {error}".encode(errors="replace").decode()

    def ask(self, approve: Approve, run_id: str, question: str) -> str:
        try:
            return answer_name(self.call(run_id, approve, json.loads(question)))
        except BaseException:
            # An async callback is cancelled when its run is over, which is no failure.
            if self._find(run_id):
                _log.warning("the approve callback failed, so the run is pending", exc_info=True)
            return "later"

    def call(self, run_id: str, function: Callable[..., Any], *arguments: object) -> Any:
        """Calls a function, sync or async, in the context of whoever started the run."""
        context = (self._runs.get(run_id) or self._run(run_id)).context.copy()
        result = context.run(function, *arguments)
        if type(result) in _PLAIN_TYPES or not isinstance(result, Awaitable):
            return result
        return context.run(self._wait, run_id, result)

    def _wait(self, run_id: str, awaitable: Awaitable[Any]) -> Any:
        import asyncio

        async def wait() -> Any:
            return await awaitable

        with self._lock:
            run = self._run(run_id)
            loop = run.loop or _background_loop(os.getpid())
            future = asyncio.run_coroutine_threadsafe(wait(), loop)
            run.waiting[future] = run_id
        try:
            return future.result()
        finally:
            del run.waiting[future]
