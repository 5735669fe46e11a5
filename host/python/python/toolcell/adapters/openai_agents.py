"""The adapter for openai-agents: `agent = code_mode(Agent(name="shop", tools=[...]))`."""

from __future__ import annotations

import functools
import inspect
import uuid
import weakref
from collections.abc import Iterable
from typing import Any, TypeVar

from toolcell.adapters._cells import Offer, names
from toolcell.adapters._execute_code import NAME, ExecuteCode
from toolcell.adapters._extras import needs_extra
from toolcell.adapters._script import parsed

with needs_extra("openai-agents"):
    from agents import (
        Agent,
        FunctionTool,
        RunContextWrapper,
        RunHooks,
        Tool,
        ToolOutputImage,
        ToolOutputText,
        UserError,
    )
    from agents.lifecycle import RunHooksBase
    from agents.tool import ToolOriginType, get_function_tool_origin
    from agents.tool_context import ToolContext
    from toolcell.adapters._openai_agents_calls import AgentsScript, inner_tool

__all__ = ["code_mode"]

_Agent = TypeVar("_Agent", bound="Agent[Any]")


def code_mode(
    agent: _Agent,
    *,
    direct: Iterable[str] = (),
    run_hooks: RunHooks[Any] | None = None,
    **options: Any,
) -> _Agent:
    """Return a copy of an agent whose function tools and MCP tools are behind one `execute_code`.

    The tools named in `direct` stay ordinary tools, as do those that may need approval. `run_hooks`
    see a script's calls in place of the runner's hooks. `options` are those of `Cell`, and
    `read_only`, which names the tools that change nothing.
    """
    execute_code, kept = ExecuteCode(options), names("direct", direct)
    base = type(agent)
    # Each run has a context of its own, even that of an agent which is another's tool.
    runs: weakref.WeakKeyDictionary[RunContextWrapper[Any], str] = weakref.WeakKeyDictionary()

    async def get_all_tools(self: _Agent, run_context: RunContextWrapper[Any]) -> list[Tool]:
        tools = await base.get_all_tools(self, run_context)
        if any(tool.name == NAME for tool in tools):
            raise UserError(f"The agent already has a tool named {NAME}.")
        outside = kept | _named_in_settings(self)
        functions = [tool for tool in tools if isinstance(tool, FunctionTool)]
        inner = {
            tool.name: tool
            for tool in functions
            if tool.name not in outside and _fits_a_script(tool)
        }
        offer = execute_code.offer([inner_tool(tool) for tool in inner.values()])
        run = runs.setdefault(run_context, uuid.uuid4().hex)
        invoke = functools.partial(_invoke, execute_code, offer, run, inner, run_hooks)
        code_tool = FunctionTool(
            NAME, offer.description, offer.schema, invoke, strict_json_schema=False
        )
        return [code_tool, *(tool for tool in tools if inner.get(tool.name) is not tool)]

    # Only this method sees each turn's tools. In a subclass, it also outlasts `clone`.
    copy = agent.clone()
    copy.__class__ = type(base.__name__, (base,), {"get_all_tools": get_all_tools})
    assert isinstance(copy, base)
    return copy


def _named_in_settings(agent: Agent[Any]) -> set[str]:
    behavior, choice = agent.tool_use_behavior, agent.model_settings.tool_choice
    stops = behavior["stop_at_tool_names"] if isinstance(behavior, dict) else []
    return {*stops, choice} if isinstance(choice, str) else set(stops)


def _fits_a_script(tool: FunctionTool) -> bool:
    # The runner can pause only between tools, and an agent that is a tool may pause for its own.
    origin = get_function_tool_origin(tool)
    may_pause = tool.needs_approval is not False or (
        origin is not None and origin.type is ToolOriginType.AGENT_AS_TOOL
    )
    is_special = tool.defer_loading or tool.allowed_callers or tool.qualified_name != tool.name
    return not may_pause and not is_special


async def _invoke(
    execute_code: ExecuteCode,
    offer: Offer,
    run: str,
    tools: dict[str, FunctionTool],
    hooks: RunHooks[Any] | None,
    context: ToolContext[Any],
    arguments: str,
) -> Any:
    script = AgentsScript(tools, context, hooks or _runners_hooks())
    reply = await execute_code.arun(offer, run, parsed(arguments), script)
    script.raise_failure()
    images = [
        ToolOutputImage(image_url=f"data:{image.mime};base64,{image.data}")
        for image in reply.images
    ]
    media = [*script.media, *images]
    return [ToolOutputText(text=reply.text), *media] if media else reply.text


def _runners_hooks() -> RunHooks[Any]:
    """Finds the hooks that were given to the runner, which the framework does not pass to a tool.

    The runner's object that awaits this tool holds them. They may be a guard, so no script runs
    without them.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith("agents."):
            hooks = getattr(frame.f_locals.get("self"), "hooks", None)
            if isinstance(hooks, RunHooksBase):
                return hooks
    raise UserError("The runner's hooks cannot be found. Pass them as code_mode(run_hooks=...).")
