"""Makes a script's calls through a LangChain agent's middleware and tool node."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command
from toolcell.adapters._langchain_review import Reviewers
from toolcell.adapters._langchain_values import Capture
from toolcell.adapters._script import CallFailed, Script, new_call_id, parsed

_MEDIA = ("image", "image_url", "audio", "video", "file")


class GraphScript(Script):
    def __init__(
        self,
        request: ToolCallRequest,
        handler: Callable[[ToolCallRequest], Any],
        reviewers: Reviewers,
    ) -> None:
        super().__init__()
        offered = request.state.get("toolcell_tools", ())
        self.tools = {tool.name: tool for tool in request.runtime.tools if tool.name in offered}
        self._request = request
        self._handler = handler
        self._reviewers = reviewers
        self._commands: list[Command[Any]] = []

    def call(self, name: str, arguments: dict[str, Any]) -> Any:
        with self._calling(name, arguments) as (request, capture):
            if not self._reviewers.allow(request.tool_call, request.state):
                raise self.make_direct(name)
            return self._value(name, self._handler(request), capture)

    def finish(self, result: Any) -> Any:
        """Returns the node's result. A failure is raised here, outside all other middleware, since
        one that retries would run the script again."""
        self.raise_failure()
        if not self._commands:
            return result
        return [*self._commands, *(result if isinstance(result, list) else [result])]

    @contextmanager
    def _calling(
        self, name: str, arguments: dict[str, Any]
    ) -> Iterator[tuple[ToolCallRequest, Capture]]:
        call_id = new_call_id()
        request = dataclasses.replace(
            self._request,
            tool_call=ToolCall(type="tool_call", name=name, args=arguments, id=call_id),
            tool=self.tools[name],
            runtime=dataclasses.replace(self._request.runtime, tool_call_id=call_id),
        )
        capture = Capture(call_id)
        with self.guarded(name), capture.active():
            try:
                yield request, capture
            except GraphInterrupt:
                # The graph would resume by running the whole script again.
                raise self.make_direct(name) from None

    def _value(self, name: str, result: Any, capture: Capture) -> Any:
        messages: list[ToolMessage] = []
        for part in result if isinstance(result, list) else [result]:
            messages += self._keep_command(name, part) if isinstance(part, Command) else [part]
        if not messages:
            return None
        message = messages[-1]
        if message.status == "error":
            raise CallFailed(message.text)
        content = message.content
        if capture.is_behind(message) and isinstance(content, str):
            return capture.value
        if isinstance(content, str):
            return parsed(content)
        if capture.is_behind(message) and not any(map(_is_media, content)):
            return capture.value
        values = [self._block_value(block) for block in content]
        return values[0] if len(values) == 1 else values

    def _block_value(self, block: str | dict[str, Any]) -> Any:
        if _is_media(block):
            return self.attach(block)
        is_text = isinstance(block, dict) and block.get("type") == "text"
        return parsed(block["text"]) if isinstance(block, dict) and is_text else block

    def _keep_command(self, name: str, command: Command[Any]) -> list[ToolMessage]:
        """Keeps a change of state for the script's end, and returns the answers that it held."""
        # The tool's next call would not see this change, so it must wait for a step of its own.
        self.direct.add(name)
        if not isinstance(command.update, dict):
            self._commands.append(command)
            return []
        messages = command.update.get("messages", [])
        # A model's API refuses the answer to a call that the model did not make.
        others = [message for message in messages if not isinstance(message, ToolMessage)]
        update = {**command.update, "messages": others}
        self._commands.append(dataclasses.replace(command, update=update))
        return [message for message in messages if isinstance(message, ToolMessage)]


class AsyncGraphScript(GraphScript):
    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        with self._calling(name, arguments) as (request, capture):
            if not await self._reviewers.aallow(request.tool_call, request.state):
                raise self.make_direct(name)
            return self._value(name, await self._handler(request), capture)


def _is_media(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") in _MEDIA
