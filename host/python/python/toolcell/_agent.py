"""The `Agent` class, which has a model answer questions with scripts and tools."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from toolcell import _native, _values
from toolcell._calls import Approve
from toolcell._cell import Cell, Source
from toolcell._conversation import Conversation, Images
from toolcell._operation import wait
from toolcell._outcome import Outcome
from toolcell._tool import Tool


class Agent:
    """A model in a loop with a cell's scripts and tools, as `toolcell agent` is.

    It takes the arguments of `Cell`, and the agent's options and tables as further keywords:
    `model="qwen3"`, `base_url="http://localhost:11434/v1"`, `max_turns=10`. `approve` is asked for
    each conversation that has no approver of its own. `cell` looks at and undoes the agent's runs.

    It reads no config file, and no variable but the model's key. `Agent.from_config` does.
    """

    cell: Cell

    def __init__(
        self,
        tools: Iterable[Callable[..., Any] | Tool] = (),
        *,
        only_tools: Sequence[str] | None = None,
        approve: Approve | None = None,
        home: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        self._open(None, tools, only_tools, approve, home, options)

    @classmethod
    def from_config(
        cls,
        path: str | os.PathLike[str] | None = None,
        *,
        tools: Iterable[Callable[..., Any] | Tool] = (),
        only_tools: Sequence[str] | None = None,
        approve: Approve | None = None,
        home: str | os.PathLike[str] | None = None,
        profile: str | None = None,
        **options: Any,
    ) -> Agent:
        """Make an agent with the settings that `toolcell agent` would use, as `Cell` does."""
        agent = cls.__new__(cls)
        agent._open((path, profile), tools, only_tools, approve, home, options)
        return agent

    def _open(
        self,
        source: Source | None,
        tools: Iterable[Callable[..., Any] | Tool],
        only_tools: Sequence[str] | None,
        approve: Approve | None,
        home: str | os.PathLike[str] | None,
        options: Mapping[str, Any],
    ) -> None:
        def build(*arguments: Any) -> _native.Cell:
            self._native = _native.Agent(*arguments)
            return self._native.cell()

        self._approve = approve
        self.cell = Cell.__new__(Cell)
        self.cell._open(source, tools, only_tools, approve, home, options, build)

    def ask(
        self, text: str, *, images: Images = (), approve: Approve | None = None, **options: Any
    ) -> Outcome:
        """Answer one question in a new conversation, which `start` would make of the keywords."""
        with self._wrap(self._start(options, False).wait(), approve) as conversation:
            return conversation.ask(text, images=images)

    async def aask(
        self, text: str, *, images: Images = (), approve: Approve | None = None, **options: Any
    ) -> Outcome:
        """Answer one question as `ask` does. Cancelling the call stops the answer."""
        async with self._wrap(await wait(self._start(options, False)), approve) as conversation:
            return await conversation.aask(text, images=images)

    def start(self, *, approve: Approve | None = None, **options: Any) -> Conversation:
        """Start a conversation. Its options are stored with it, and only narrow the agent's.

        They are `model`, `mode`, `max_turns`, `max_tokens_total`, `system`, `tools` and the limits
        of `Cell.run`. One that is unknown, or asks for more than the agent has, raises ValueError.
        """
        return self._wrap(self._start(options, True).wait(), approve)

    async def astart(self, *, approve: Approve | None = None, **options: Any) -> Conversation:
        """Start a conversation as `start` does."""
        return self._wrap(await wait(self._start(options, True)), approve)

    def resume(self, id: str, *, approve: Approve | None = None) -> Conversation:
        """Find a stored conversation by its id, the start or end of its id, or "last"."""
        return self._wrap(self._native.resume(id).wait(), approve)

    async def aresume(self, id: str, *, approve: Approve | None = None) -> Conversation:
        """Find a stored conversation as `resume` does."""
        return self._wrap(await wait(self._native.resume(id)), approve)

    def conversations(self, limit: int = 20) -> list[dict[str, Any]]:
        """List the stored conversations, latest first, each with its `id`, `title` and `state`."""
        return list(json.loads(self._native.conversations(limit).wait()))

    async def aconversations(self, limit: int = 20) -> list[dict[str, Any]]:
        """List the stored conversations as `conversations` does."""
        return list(json.loads(await wait(self._native.conversations(limit))))

    def close(self) -> None:
        """Wait for the answers and reviews that are under way, and close the cell.

        Ctrl-C stops them instead, so that they can go on later.
        """
        try:
            self._native.finish().wait()
        except KeyboardInterrupt:
            self.cell.close()
            raise

    async def aclose(self) -> None:
        """Close the agent as `close` does. Cancelling the call stops what is under way."""
        try:
            await wait(self._native.finish())
        except BaseException:
            await wait(self._native.stop())
            raise

    def __enter__(self) -> Agent:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            self.cell.close()
        else:
            self.close()

    async def __aenter__(self) -> Agent:
        return self

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            await wait(self._native.stop())
        else:
            await self.aclose()

    def _start(
        self, options: dict[str, Any], is_stored: bool
    ) -> _native.Operation[_native.Conversation]:
        return self._native.start(_values.dumps_request(options), is_stored)

    def _wrap(self, native: _native.Conversation, approve: Approve | None) -> Conversation:
        return Conversation(native, self.cell._calls, approve or self._approve)
