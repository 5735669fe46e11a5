"""Makes a script's calls as the runner of openai-agents would: with guardrails, hooks and spans."""

from __future__ import annotations

import asyncio
import copy
import dataclasses
from contextlib import nullcontext
from typing import Any

import pydantic_core
from agents import (
    Agent,
    FunctionTool,
    RunHooks,
    ToolInputGuardrailData,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputFileContent,
    ToolOutputGuardrailData,
    ToolOutputGuardrailTripwireTriggered,
    ToolOutputImage,
    ToolOutputText,
    UserError,
    function_span,
)
from agents.tool import (
    invoke_function_tool,
    maybe_invoke_function_tool_failure_error_function,
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall
from toolcell._tool import NotMadeError
from toolcell.adapters._cells import InnerTool
from toolcell.adapters._script import CallFailed, Script, new_call_id, parsed


def inner_tool(tool: FunctionTool) -> InnerTool:
    schema = dict(tool.params_json_schema)
    optional = _defaults(tool)
    schema["required"] = [name for name in schema.get("required", ()) if name not in optional]
    return InnerTool(tool.name, tool.description, schema, tool.output_json_schema)


def _defaults(tool: FunctionTool) -> dict[str, Any]:
    """A strict schema requires every argument, but a script leaves out those with a default."""
    fields = tool.params_json_schema.get("properties", {}) if tool.strict_json_schema else {}
    return {
        name: field.get("default")
        for name, field in fields.items()
        if "default" in field or {"type": "null"} in field.get("anyOf", ())
    }


@dataclasses.dataclass
class _Failed:
    """The text that the framework returns in place of a result, which a script must not take for
    one."""

    text: str


class AgentsScript(Script):
    def __init__(
        self, tools: dict[str, FunctionTool], context: ToolContext[Any], hooks: RunHooks[Any]
    ) -> None:
        super().__init__()
        if not isinstance(context.agent, Agent) or context.run_config is None:
            raise UserError("execute_code can be called only in an agent's run.")
        self._tools = tools
        self._context = context
        self._agent = context.agent
        self._hooks: list[Any] = [
            given for given in (hooks, self._agent.hooks) if given is not None
        ]
        self._traces_data = context.run_config.trace_include_sensitive_data
        execution = context.run_config.tool_execution
        limit = execution.max_function_tool_concurrency if execution else None
        self._turn = asyncio.Semaphore(limit) if limit else nullcontext()

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        tool = self._tools[name]
        try:
            text = pydantic_core.to_json({**_defaults(tool), **arguments}).decode()
        except ValueError as error:
            raise NotMadeError(f"the arguments of {name} must be JSON: {error}") from None
        call = ResponseFunctionToolCall(
            type="function_call", call_id=new_call_id(), name=name, arguments=text
        )
        context = ToolContext.from_agent_context(self._context, call.call_id, tool_call=call)
        async with self._turn:
            with self.guarded(name), function_span(name) as span:
                if self._traces_data:
                    span.span_data.input = text
                result = await self._run(tool, context)
                if self._traces_data:
                    span.span_data.output = result
                return self._value(result)

    async def _run(self, tool: FunctionTool, context: ToolContext[Any]) -> Any:
        if context.get_approval_status(tool.name, context.tool_call_id) is False:
            raise NotMadeError(f"the user has rejected {tool.name}")
        await self._check_input(tool, context)
        for hooks in self._hooks:
            await hooks.on_tool_start(context, self._agent, tool)
        result = await _invoke(tool, context)
        shown = result.text if isinstance(result, _Failed) else result
        if rejection := await self._check_output(tool, context, shown):
            result, shown = rejection, rejection.text
        for hooks in self._hooks:
            await hooks.on_tool_end(context, self._agent, tool, shown)
        if isinstance(result, _Failed):
            raise CallFailed(result.text)
        return result

    async def _check_input(self, tool: FunctionTool, context: ToolContext[Any]) -> None:
        for guardrail in tool.tool_input_guardrails or ():
            verdict = await guardrail.run(ToolInputGuardrailData(context, self._agent))
            if verdict.behavior["type"] == "reject_content":
                raise NotMadeError(verdict.behavior["message"])
            if verdict.behavior["type"] != "allow":
                raise ToolInputGuardrailTripwireTriggered(guardrail, verdict)

    async def _check_output(
        self, tool: FunctionTool, context: ToolContext[Any], output: Any
    ) -> _Failed | None:
        for guardrail in tool.tool_output_guardrails or ():
            verdict = await guardrail.run(ToolOutputGuardrailData(context, self._agent, output))
            if verdict.behavior["type"] == "reject_content":
                return _Failed(verdict.behavior["message"])
            if verdict.behavior["type"] != "allow":
                raise ToolOutputGuardrailTripwireTriggered(guardrail, verdict)
        return None

    def _value(self, result: Any) -> Any:
        if isinstance(result, list):
            return [self._value(item) for item in result]
        if isinstance(result, dict) and result.keys() == {"type", "text"}:
            # An MCP server's text comes in this form, and is often JSON.
            return parsed(result["text"]) if result["type"] == "text" else result
        if isinstance(result, dict) and result.get("type") == "image" and "image_url" in result:
            return self.attach(result)
        if isinstance(result, ToolOutputImage | ToolOutputFileContent):
            return self.attach(result)
        return result.text if isinstance(result, ToolOutputText) else result


async def _invoke(tool: FunctionTool, context: ToolContext[Any]) -> Any:
    """Invokes a copy of the tool that tells its handled failures from its results."""
    has_failed = False

    async def on_error(_: Any, error: Exception) -> Any:
        nonlocal has_failed
        has_failed = True
        return await maybe_invoke_function_tool_failure_error_function(
            function_tool=tool, context=context, error=error
        )

    def on_timeout(run_context: Any, error: Exception) -> Any:
        nonlocal has_failed
        has_failed = True
        own = tool.timeout_error_function
        return own(run_context, error) if own else str(error)

    watched = copy.copy(tool)
    watched.timeout_error_function = on_timeout
    if resolve_function_tool_failure_error_function(tool, context):
        set_function_tool_failure_error_function(watched, on_error)
    result = await invoke_function_tool(
        function_tool=watched, context=context, arguments=context.tool_arguments
    )
    return _Failed(str(result)) if has_failed else result
