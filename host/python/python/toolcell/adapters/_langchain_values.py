"""The types of LangChain's tools, and their results as they were before becoming text."""

from __future__ import annotations

import copy
import functools
import typing
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import pydantic
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command
from toolcell.adapters._cells import InnerTool

_current: ContextVar[Capture | None] = ContextVar("toolcell_capture", default=None)


def inner_tool(tool: BaseTool) -> InnerTool:
    schema = convert_to_openai_tool(tool)["function"].get("parameters", {})
    hint = _return_hint(tool) if tool.response_format == "content" else Any
    try:
        output_schema = pydantic.TypeAdapter(hint).json_schema(mode="serialization")
    except pydantic.PydanticUserError:
        output_schema = None  # The schema only documents the result.
    return InnerTool(tool.name, tool.description, schema, output_schema)


def returns_command(tool: BaseTool) -> bool:
    hint = _return_hint(tool)
    return any(
        (typing.get_origin(part) or part) is Command for part in (hint, *typing.get_args(hint))
    )


def _return_hint(tool: BaseTool) -> Any:
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    try:
        return typing.get_type_hints(function).get("return", Any)
    except (NameError, TypeError):
        return Any


class Capture:
    """Keeps what one call's function returned, since its message has only the text of that."""

    def __init__(self, call_id: str) -> None:
        self._call_id = call_id
        self._values: list[Any] = []
        self._content: Any = None

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @staticmethod
    def of(request: ToolCallRequest) -> Capture | None:
        capture = _current.get()
        return capture if capture and capture._call_id == request.tool_call["id"] else None

    def watch(self, request: ToolCallRequest) -> ToolCallRequest:
        self._values.clear()
        tool = request.tool
        if tool is None or tool.response_format != "content":
            return request
        watched: dict[str, Any] = {}
        if function := getattr(tool, "func", None):
            watched["func"] = functools.wraps(function)(
                lambda *args, **kwargs: self._keep(function(*args, **kwargs))
            )
        if coroutine := getattr(tool, "coroutine", None):

            @functools.wraps(coroutine)
            async def wait(*args: Any, **kwargs: Any) -> Any:
                return self._keep(await coroutine(*args, **kwargs))

            watched["coroutine"] = wait
        return request.override(tool=tool.model_copy(update=watched)) if watched else request

    def _keep(self, value: Any) -> Any:
        if not isinstance(value, ToolMessage | Command):
            self._values.append(value)
        return value

    def note(self, result: Any) -> Any:
        """Notes a result as it was before any middleware saw it."""
        self._content = copy.deepcopy(result.content) if isinstance(result, ToolMessage) else None
        return result

    def is_behind(self, message: ToolMessage) -> bool:
        """Whether `value` may stand for the message. It may not if a middleware has redacted it."""
        return bool(self._values) and message.content == self._content

    @property
    def value(self) -> Any:
        return self._values[-1]
