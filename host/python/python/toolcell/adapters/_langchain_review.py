"""Middleware that judges calls in `after_model`, and so would miss those of a script."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    PIIMiddleware,
    TodoListMiddleware,
    ToolCallLimitMiddleware,
)
from langchain_core.messages import AIMessage, ToolCall
from langgraph.runtime import get_runtime

# These either judge no calls, or name the tools whose calls they judge.
_KNOWN = (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    PIIMiddleware,
    TodoListMiddleware,
    ToolCallLimitMiddleware,
)


def _is_own(middleware: AgentMiddleware[Any, Any, Any], hook: str) -> bool:
    return all(getattr(type(middleware), hook) is not getattr(known, hook) for known in _KNOWN)


class Reviewers:
    def __init__(self, middleware: Sequence[AgentMiddleware[Any, Any, Any]]) -> None:
        self.watched_tools: set[str] = set()
        for layer in middleware:
            if isinstance(layer, HumanInTheLoopMiddleware):
                self.watched_tools.update(layer.interrupt_on)
            elif isinstance(layer, ToolCallLimitMiddleware) and layer.tool_name:
                self.watched_tools.add(layer.tool_name)
        self._others = [
            layer
            for layer in reversed(middleware)
            if _is_own(layer, "after_model") or _is_own(layer, "aafter_model")
        ]

    def allow(self, call: ToolCall, state: Any) -> bool:
        """Shows each hook the call as if the model had made it, and sees if it lets the call be."""
        for middleware in self._others:
            message, shown = _as_reply(call, state)
            if _objects(call, message, middleware.after_model(shown, get_runtime())):
                return False
        return True

    async def aallow(self, call: ToolCall, state: Any) -> bool:
        for middleware in self._others:
            message, shown = _as_reply(call, state)
            if _is_own(middleware, "aafter_model"):
                update = await middleware.aafter_model(shown, get_runtime())
            else:
                update = middleware.after_model(shown, get_runtime())
            if _objects(call, message, update):
                return False
        return True


def _as_reply(call: ToolCall, state: Any) -> tuple[AIMessage, Any]:
    message = AIMessage("", id=call["id"], tool_calls=[copy.deepcopy(call)])
    return message, {**state, "messages": [*state["messages"], message]}


def _objects(call: ToolCall, message: AIMessage, update: Any) -> bool:
    if update is not None and (not isinstance(update, dict) or update.get("jump_to")):
        return True
    written = (update or {}).get("messages", [])
    messages = [message, *(written if isinstance(written, list) else [written])]
    return not all(
        isinstance(message, AIMessage) and message.tool_calls == [call] for message in messages
    )
