"""The adapter for LangChain: import `create_agent` from here, and not from `langchain.agents`."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Annotated, Any

from toolcell.adapters._cells import Offer, names
from toolcell.adapters._execute_code import NAME, ExecuteCode, Reply, direct_in, find_mistake
from toolcell.adapters._extras import needs_extra

with needs_extra("langchain"):
    from langchain import agents
    from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
    from langchain.agents.middleware.types import ExtendedModelResponse, PrivateStateAttr
    from langchain_core.messages import ToolMessage
    from langchain_core.tools import BaseTool, StructuredTool
    from langgraph.config import get_config
    from langgraph.prebuilt.tool_node import ToolCallRequest
    from langgraph.types import Command
    from toolcell.adapters._langchain_calls import AsyncGraphScript, GraphScript
    from toolcell.adapters._langchain_review import Reviewers
    from toolcell.adapters._langchain_values import Capture, inner_tool, returns_command

__all__ = ["create_agent"]


def create_agent(
    model: Any,
    tools: Sequence[BaseTool | Callable[..., Any] | dict[str, Any]] | None = None,
    *,
    middleware: Sequence[AgentMiddleware[Any, Any, Any]] = (),
    direct: Iterable[str] = (),
    **options: Any,
) -> Any:
    """Make an agent as LangChain's `create_agent` does, with its `tools` behind one `execute_code`.

    The tools named in `direct` stay ordinary tools, as do those that need approval. `options` are
    those of LangChain's function, those of `Cell`, and `read_only`, which names the tools that
    change nothing.
    """
    # A middleware of its own would not know of the others, and so would miss their approvals.
    own = inspect.signature(agents.create_agent).parameters
    for_agent = {name: options.pop(name) for name in list(options) if name in own}
    execute_code, reviewers = ExecuteCode(options), Reviewers(middleware)
    given = {_name(tool) for tool in tools or () if not isinstance(tool, dict)}
    if NAME in given | {tool.name for layer in middleware for tool in getattr(layer, "tools", ())}:
        raise ValueError(f"the agent already has a tool named {NAME}")
    hidden = given - names("direct", direct) - reviewers.watched_tools
    stack = [_RunScripts(execute_code, reviewers), *middleware, _OfferCode(execute_code, hidden)]
    return agents.create_agent(model, tools, middleware=stack, **for_agent)


def _name(tool: BaseTool | Callable[..., Any]) -> str:
    return tool.name if isinstance(tool, BaseTool) else tool.__name__


def _thread() -> str | None:
    config = get_config().get("configurable", {})
    if config.get("thread_id") is None:
        return None
    # An agent inside another graph has that graph's thread, but a conversation of its own.
    parents = config.get("checkpoint_ns", "").rpartition("|")[0]
    return repr((str(config["thread_id"]), parents))


def _offer(execute_code: ExecuteCode, tools: Iterable[BaseTool]) -> Offer:
    # Without a thread, nothing tells one conversation from another.
    inner = [inner_tool(tool) for tool in tools]
    return execute_code.offer(inner, has_sessions=_thread() is not None)


def _code_tool(offer: Offer, **functions: Any) -> BaseTool:
    return StructuredTool(
        name=NAME,
        description=offer.description,
        args_schema=offer.schema,
        response_format="content_and_artifact",
        **functions,
    )


class _State(AgentState[Any]):
    # A script gets the tools that the model was told of, which other middleware may have narrowed.
    toolcell_tools: Annotated[list[str], PrivateStateAttr]


class _OfferCode(AgentMiddleware[Any, Any, Any]):
    """Swaps the tools for `execute_code`. It comes last, so that it sees what the others leave."""

    state_schema = _State

    def __init__(self, execute_code: ExecuteCode, hidden: set[str]) -> None:
        self._execute_code = execute_code
        self._hidden = hidden

    def _swap(self, request: ModelRequest[Any]) -> tuple[ModelRequest[Any], Command[Any]]:
        inner = {
            tool.name: tool
            for tool in request.tools
            if isinstance(tool, BaseTool) and tool.name in self._hidden
            if not tool.return_direct and not returns_command(tool)
        }
        hidden = inner.keys() - {
            name
            for message in request.state["messages"]
            if isinstance(message, ToolMessage) and message.name == NAME
            for name in direct_in(message.artifact)
        }
        if isinstance(request.tool_choice, str):
            hidden.discard(request.tool_choice)
        others = [
            tool for tool in request.tools if isinstance(tool, dict) or tool.name not in hidden
        ]
        tools = [_code_tool(_offer(self._execute_code, inner.values())), *others]
        return request.override(tools=tools), Command(update={"toolcell_tools": list(inner)})

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        request, command = self._swap(request)
        return ExtendedModelResponse(handler(request), command)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        request, command = self._swap(request)
        return ExtendedModelResponse(await handler(request), command)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Any:
        capture = Capture.of(request)
        return capture.note(handler(capture.watch(request))) if capture else handler(request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        if capture := Capture.of(request):
            return capture.note(await handler(capture.watch(request)))
        return await handler(request)


class _RunScripts(AgentMiddleware[Any, Any, Any]):
    """Runs `execute_code`. It comes first, so that its handler leads through all the others."""

    def __init__(self, execute_code: ExecuteCode, reviewers: Reviewers) -> None:
        self._execute_code = execute_code
        self._reviewers = reviewers

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Any:
        if request.tool_call["name"] != NAME:
            return handler(request)
        script = GraphScript(request, handler, self._reviewers)
        offer = _offer(self._execute_code, script.tools.values())
        if refusal := _refusal(offer, request):
            return refusal

        def run(**arguments: Any) -> tuple[Any, Any]:
            reply = self._execute_code.run(offer, _thread() or "", arguments, script)
            return _content(reply, script), reply.record

        return script.finish(handler(request.override(tool=_code_tool(offer, func=run))))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        if request.tool_call["name"] != NAME:
            return await handler(request)
        script = AsyncGraphScript(request, handler, self._reviewers)
        offer = _offer(self._execute_code, script.tools.values())
        if refusal := _refusal(offer, request):
            return refusal

        async def run(**arguments: Any) -> tuple[Any, Any]:
            reply = await self._execute_code.arun(offer, _thread() or "", arguments, script)
            return _content(reply, script), reply.record

        return script.finish(await handler(request.override(tool=_code_tool(offer, coroutine=run))))


def _refusal(offer: Offer, request: ToolCallRequest) -> ToolMessage | None:
    # LangChain passes the arguments on as keywords, and one named `self` would make it raise.
    call = request.tool_call
    if mistake := find_mistake(offer, call["args"]):
        return ToolMessage(f"error: {mistake}", tool_call_id=call["id"], name=NAME, status="error")
    return None


def _content(reply: Reply, script: GraphScript) -> str | list[dict[str, Any]]:
    images = [
        {"type": "image", "base64": image.data, "mime_type": image.mime} for image in reply.images
    ]
    media = [*script.media, *images]
    return [{"type": "text", "text": reply.text}, *media] if media else reply.text
