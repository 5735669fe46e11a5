"""The adapter for pydantic-ai: `Agent(model, tools=[...], capabilities=[CodeMode()])`."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

from toolcell._tool import NotMadeError
from toolcell.adapters._cells import InnerTool, Offer, names
from toolcell.adapters._execute_code import NAME, ExecuteCode, direct_in
from toolcell.adapters._extras import needs_extra
from toolcell.adapters._script import CallFailed, Script, new_call_id, parsed

with needs_extra("pydantic-ai"):
    from pydantic import ValidationError
    from pydantic_ai import RunContext
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import (
        ApprovalRequired,
        CallDeferred,
        ModelRetry,
        ToolFailed,
        ToolRetryError,
        UserError,
    )
    from pydantic_ai.messages import (
        BinaryContent,
        ToolCallPart,
        ToolReturn,
        ToolReturnPart,
        is_multi_modal_content,
    )
    from pydantic_ai.tool_manager import ToolManager
    from pydantic_ai.tools import ToolDefinition, ToolDenied
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

__all__ = ["CodeMode"]


class CodeMode(AbstractCapability[Any]):
    """A capability that puts an agent's tools behind one `execute_code`.

    The tools named in `direct` stay ordinary tools, as do those that need approval. `options` are
    those of `Cell`, and `read_only`, which names the tools that change nothing.
    """

    def __init__(self, *, direct: Iterable[str] = (), **options: Any) -> None:
        self._direct = names("direct", direct)
        self._execute_code = ExecuteCode(options)

    @classmethod
    def get_serialization_name(cls) -> str | None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        # A toolset that wrapped this one would not see a script's calls, and it may be a guard.
        return CapabilityOrdering(position="outermost", wraps=[AbstractCapability])

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _Toolset(toolset, self._execute_code, self._direct)

    def close(self) -> None:
        """End the sessions, and let mounted servers exit."""
        self._execute_code.close()


@dataclasses.dataclass(kw_only=True)
class _CodeTool(ToolsetTool[Any]):
    offer: Offer
    inner: dict[str, ToolsetTool[Any]]


class _AnyArguments:
    """Lets every mistake through, since a few failed validations would end the agent's run."""

    def validate_json(self, input: str | bytes | bytearray, **_: Any) -> Any:
        return self.validate_python(parsed(input if isinstance(input, str) else input.decode()))

    def validate_python(self, input: Any, **_: Any) -> Any:
        return input if isinstance(input, dict) else {}


@dataclasses.dataclass
class _Toolset(WrapperToolset[Any]):
    execute_code: ExecuteCode
    direct: frozenset[str]

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await super().get_tools(ctx)
        if NAME in tools:
            raise UserError(f"The agent already has a tool named {NAME}.")
        inner = {
            name: tool
            for name, tool in tools.items()
            if name not in self.direct and _fits_a_script(tool.tool_def)
        }
        definitions = [tool.tool_def for tool in inner.values()]
        offer = self.execute_code.offer(
            [
                InnerTool(
                    inner.name, inner.description, inner.parameters_json_schema, inner.return_schema
                )
                for inner in definitions
            ]
        )
        definition = ToolDefinition(
            name=NAME,
            description=offer.description,
            parameters_json_schema=offer.schema,
            strict=False,
            sequential=any(inner.sequential for inner in definitions),
        )
        code_tool = _CodeTool(
            toolset=self,
            tool_def=definition,
            max_retries=1,
            args_validator=_AnyArguments(),
            offer=offer,
            inner=inner,
        )
        hidden = inner.keys() - _deferred_earlier(ctx)
        return {
            NAME: code_tool,
            **{name: tool for name, tool in tools.items() if name not in hidden},
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if name != NAME:
            return await super().call_tool(name, tool_args, ctx, tool)
        assert isinstance(tool, _CodeTool)
        script = _Script(self.wrapped, tool, ctx)
        conversation = ctx.conversation_id or ctx.run_id or new_call_id()
        reply = await self.execute_code.arun(tool.offer, conversation, tool_args, script)
        script.raise_failure()
        images = [BinaryContent(image.read(), media_type=image.mime) for image in reply.images]
        content = [*script.media, *images]
        return ToolReturn(reply.text, content=content or None, metadata=reply.record)


def _fits_a_script(tool: ToolDefinition) -> bool:
    """Whether the tool is a plain function, to which neither framework nor model gives a role."""
    roles = (tool.tool_kind, tool.unless_tool_kind, tool.with_native, tool.unless_native)
    return tool.kind == "function" and not tool.defer_loading and not any(roles)


def _deferred_earlier(ctx: RunContext[Any]) -> set[str]:
    return {
        name
        for message in ctx.messages
        for part in message.parts
        if isinstance(part, ToolReturnPart) and part.tool_name == NAME
        for name in direct_in(part.metadata)
    }


class _Script(Script):
    def __init__(self, toolset: AbstractToolset[Any], tool: _CodeTool, ctx: RunContext[Any]):
        super().__init__()
        outer = ctx.tool_manager
        if outer is None:
            raise UserError(f"{NAME} can be called only in an agent's run.")
        self._ctx = ctx
        self._manager = ToolManager(
            toolset=toolset, root_capability=outer.root_capability, ctx=ctx, tools=tool.inner
        )
        # The script holds one place of `max_tool_concurrency`, so its calls share that one.
        takes_turns = (
            tool.tool_def.sequential
            or outer.get_parallel_execution_mode() == "sequential"
            or getattr(outer, "_tool_concurrency_limiter", None) is not None
        )
        self._turn = asyncio.Lock() if takes_turns else nullcontext()
        # The framework counts a call when it ends, and `execute_code` itself has not ended.
        self._uncounted = 1

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        async with self._turn:
            with self.guarded(name):
                self._uncounted += 1
                try:
                    self._check_limit()
                    return self._value(await self._handle(name, arguments))
                finally:
                    self._uncounted -= 1

    def _check_limit(self) -> None:
        if limits := self._ctx.usage_limits:
            calls = self._ctx.usage.tool_calls + self._uncounted
            limits.check_before_tool_call(dataclasses.replace(self._ctx.usage, tool_calls=calls))

    async def _handle(self, name: str, arguments: dict[str, Any]) -> Any:
        call = ToolCallPart(name, arguments, tool_call_id=new_call_id())
        try:
            result = await self._manager.handle_call(call, wrap_validation_errors=False)
        except (ApprovalRequired, CallDeferred):
            raise self.make_direct(name) from None
        except (ModelRetry, ToolFailed, ToolRetryError, ValidationError) as error:
            raise CallFailed(error) from error
        if isinstance(result, ToolDenied):
            raise NotMadeError(result.message)
        return result

    def _value(self, result: Any) -> Any:
        if isinstance(result, ToolReturn):
            content = result.content or []
            self.media.extend([content] if isinstance(content, str) else content)
            result = result.return_value
        if isinstance(result, list):
            return [self.attach(part) if is_multi_modal_content(part) else part for part in result]
        return self.attach(result) if is_multi_modal_content(result) else result
