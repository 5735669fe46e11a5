"""The `Conversation` class, in which the agent's answers build on each other."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import time
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Callable,
    Generator,
    Iterator,
    Mapping,
    Sequence,
)
from typing import TYPE_CHECKING, Any, Literal

from toolcell._calls import Approve, Calls
from toolcell._operation import wait
from toolcell._outcome import Event, Outcome

if TYPE_CHECKING:
    from toolcell import _native

Images = Sequence[bytes | str | os.PathLike[str]]
Scope = Literal["once", "run", "always"]


class Conversation:
    """Messages and answers that build on each other. `Agent.start` and `Agent.resume` return one.

    Each step is stored as it happens. Messages are answered one at a time, in the order of their
    arrival. Each method that waits has an async form, whose name starts with `a`.
    """

    def __init__(self, native: _native.Conversation, calls: Calls, approve: Approve | None) -> None:
        self._native = native
        self._calls = calls
        # `approve` and `deny` answer only the question that this handle's caller was given last.
        self._digest: str | None = None
        if approve:
            native.set_approver(functools.partial(calls.ask, approve))

    @property
    def id(self) -> str:
        """The id by which `Agent.resume` and the command line find the conversation."""
        return self._native.id

    def ask(
        self,
        text: str,
        *,
        images: Images = (),
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Outcome:
        """Send a message, and wait for its outcome. Ctrl-C stops the answer.

        `images` are paths or bytes. A message that is sent again under the same `key` is answered
        only once. `metadata` is stored with the message, and not shown to the model.

        A model that fails, or reaches a limit, is an outcome. A message that is not accepted raises
        ValueError, or BackendError if it cannot be stored.
        """
        return self._outcome(self._wait(self._sender(text, images, key, metadata, False)))

    async def aask(
        self,
        text: str,
        *,
        images: Images = (),
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Outcome:
        """Ask as `ask` does. Async tools run on the caller's loop. Cancelling stops it."""
        return self._outcome(await self._await(self._sender(text, images, key, metadata, False)))

    def stream(
        self,
        text: str,
        *,
        images: Images = (),
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Generator[Event, None, None]:
        """Ask as `ask` does, and yield the events as they happen. The last one has the `outcome`.

        The message is sent when the first event is taken. Closing the generator stops the answer.
        """
        last = None
        with self._following(self._sender(text, images, key, metadata, True)) as answer:
            while fields := json.loads(answer.next_event().wait()):
                if self._is_last(fields):
                    last = fields
                else:
                    yield Event(fields)
            outcome = self._outcome(json.loads(answer.outcome().wait()))
        yield _last_event(last, outcome)

    async def astream(
        self,
        text: str,
        *,
        images: Images = (),
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> AsyncGenerator[Event, None]:
        """Yield the events as `stream` does. Cancelling or closing it stops the answer."""
        last = None
        async with self._afollowing(self._sender(text, images, key, metadata, True)) as answer:
            while fields := json.loads(await wait(answer.next_event())):
                if self._is_last(fields):
                    last = fields
                else:
                    yield Event(fields)
            outcome = self._outcome(json.loads(await wait(answer.outcome())))
        yield _last_event(last, outcome)

    def approve(self, scope: Scope = "once") -> Outcome:
        """Approve the call that waits: once, for its run or always. Then go on with the answer."""
        return self._outcome(self._wait(self._approver(scope)))

    async def aapprove(self, scope: Scope = "once") -> Outcome:
        """Approve and go on as `approve` does."""
        return self._outcome(await self._await(self._approver(scope)))

    def deny(self) -> Outcome:
        """Deny the call that waits, and go on with the answer."""
        return self._outcome(self._wait(lambda: self._native.answer("deny", self._digest)))

    async def adeny(self) -> Outcome:
        """Deny and go on as `deny` does."""
        return self._outcome(await self._await(lambda: self._native.answer("deny", self._digest)))

    def go_on(self) -> Outcome | None:
        """Go on with the first message that has no answer, after a crash or an approval elsewhere.

        No call is made twice. Return None if every message has its answer.
        """
        fields = self._wait(self._native.go_on)
        return self._outcome(fields) if fields else None

    async def ago_on(self) -> Outcome | None:
        """Go on as `go_on` does."""
        fields = await self._await(self._native.go_on)
        return self._outcome(fields) if fields else None

    def cancel(self) -> list[Outcome]:
        """Stop the answer, drop the messages that wait, and deny a call that waits for approval.

        Any thread may call it. Nothing is undone: each outcome lists its `side_effects`.
        """
        return [Outcome(fields) for fields in json.loads(self._native.cancel().wait())]

    async def acancel(self) -> list[Outcome]:
        """Stop the work as `cancel` does."""
        return [Outcome(fields) for fields in json.loads(await wait(self._native.cancel()))]

    def compress(self) -> tuple[int, int] | None:
        """Compress the history now. Return its tokens before and after, or None if it is short."""
        sizes = json.loads(self._native.compress().wait())
        return (sizes[0], sizes[1]) if sizes else None

    async def acompress(self) -> tuple[int, int] | None:
        """Compress the history as `compress` does."""
        sizes = json.loads(await wait(self._native.compress()))
        return (sizes[0], sizes[1]) if sizes else None

    def show(self) -> dict[str, Any]:
        """Return all that is stored: the `messages`, `tasks`, `plan`, `children` and `approval`."""
        stored: dict[str, Any] = json.loads(self._native.view().wait())
        return stored

    async def ashow(self) -> dict[str, Any]:
        """Return what `show` does."""
        stored: dict[str, Any] = json.loads(await wait(self._native.view()))
        return stored

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The stored messages, each with its `role` and `text`."""
        return list(self.show()["messages"])

    def close(self) -> None:
        """End the conversation's sandbox sessions, and forget its approver. It stays stored."""
        self._native.close().wait()

    async def aclose(self) -> None:
        """Close the conversation as `close` does."""
        await wait(self._native.close())

    def __enter__(self) -> Conversation:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Conversation:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"Conversation({self.id!r})"

    def _sender(
        self,
        text: str,
        images: Images,
        key: str | None,
        metadata: Mapping[str, Any] | None,
        has_events: bool,
    ) -> Callable[[], _native.Answer]:
        if isinstance(images, str | bytes | os.PathLike):
            raise TypeError("images must be a list, and not one image")
        pictures = [_read_image(image) for image in images]
        facts = json.dumps(dict(metadata or {}), allow_nan=False)
        return lambda: self._native.send(text, pictures, key, facts, has_events)

    def _approver(self, scope: Scope) -> Callable[[], _native.Answer]:
        if scope not in ("once", "run", "always"):
            raise ValueError("an approval is for once, run or always")
        return lambda: self._native.answer(scope, self._digest)

    def _outcome(self, fields: dict[str, Any]) -> Outcome:
        outcome = Outcome(fields)
        self._digest = outcome.approval["digest"] if outcome.approval else None
        return outcome

    def _is_last(self, event: dict[str, Any]) -> bool:
        return (event["type"], event["conversation_id"]) == ("TaskCompleted", self.id)

    def _wait(self, begin: Callable[[], _native.Answer]) -> Any:
        with self._following(begin) as answer:
            return json.loads(answer.outcome().wait())

    async def _await(self, begin: Callable[[], _native.Answer]) -> Any:
        async with self._afollowing(begin) as answer:
            return json.loads(await wait(answer.outcome()))

    @contextlib.contextmanager
    def _following(self, begin: Callable[[], _native.Answer]) -> Iterator[_native.Answer]:
        """Begins an answer. If the block is left early, the answer has stopped by then."""
        with self._calls.serving_in_turn(self.id, None):
            answer = begin()
            try:
                yield answer
            except BaseException:
                answer.cancel()
                with contextlib.suppress(Exception):
                    answer.outcome().wait()
                raise

    @contextlib.asynccontextmanager
    async def _afollowing(
        self, begin: Callable[[], _native.Answer]
    ) -> AsyncIterator[_native.Answer]:
        import asyncio

        with self._calls.serving_in_turn(self.id, asyncio.get_running_loop()):
            answer = begin()
            try:
                yield answer
            except BaseException:
                answer.cancel()
                with contextlib.suppress(Exception):
                    await wait(answer.outcome())
                raise


def _read_image(image: bytes | str | os.PathLike[str]) -> bytes:
    if isinstance(image, bytes):
        return image
    with open(os.fspath(image), "rb") as file:
        return file.read()


def _last_event(fields: dict[str, Any] | None, outcome: Outcome) -> Event:
    """Returns the event that ends a stream. A message that was never worked on has none stored."""
    place = fields or {"time": time.time_ns() // 1000, "node_id": "", "parent_id": None}
    ending = {"conversation_id": outcome.conversation_id, "type": "TaskCompleted"}
    return Event({**place, **ending, "metadata": outcome.to_dict()}, outcome)
