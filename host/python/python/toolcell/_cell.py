from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from toolcell import _native
from toolcell._calls import Calls
from toolcell._result import Result
from toolcell._tool import Tool

if TYPE_CHECKING:
    from toolcell._signature import Signature


class Cell:
    """Runs scripts, each in a fresh sandbox or its session's. Runs may overlap.

    `tools` are your functions, sync or async. `only_tools` is the command line's `--tools`, and
    the other options are its other flags and the config's tables: `workspace="data"`,
    `backend="docker"`, `timeout=30`, `mcp={"git": {"command": "mcp-server-git"}}`.
    """

    def __init__(
        self,
        tools: Iterable[Callable[..., Any] | Tool] = (),
        *,
        only_tools: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        signatures = [_signature(tool) for tool in tools]
        self._calls = Calls(signatures)
        declarations = json.dumps([signature.declaration for signature in signatures])
        settings = _encode(**options, tools=only_tools)
        self._native = _native.Cell(settings, declarations, self._calls.dispatch)

    def run(
        self,
        code: str = "",
        *,
        session: str | None = None,
        reset: bool = False,
        input: str | None = None,
        args: Sequence[str] | None = None,
        **limits: Any,
    ) -> Result:
        """Run a script. `limits` tighten the cell's own: `timeout=5`, `tools=["read_file"]`.

        A script that fails is a result. A bad request raises ValueError, and a sandbox that cannot
        start BackendError. Ctrl-C stops the script.
        """
        request = _encode(code=code, session=session, reset=reset, input=input, args=args, **limits)
        run = self._native.prepare(request)
        with self._calls.serving(run.id, None):
            return Result(*run.finish())

    async def arun(
        self,
        code: str = "",
        *,
        session: str | None = None,
        reset: bool = False,
        input: str | None = None,
        args: Sequence[str] | None = None,
        **limits: Any,
    ) -> Result:
        """Like `run`. Async tools run on the caller's loop, and cancelling stops the script."""
        import asyncio

        request = _encode(code=code, session=session, reset=reset, input=input, args=args, **limits)
        run, loop = self._native.prepare(request), asyncio.get_running_loop()
        ended: asyncio.Future[tuple[str, str] | Exception] = loop.create_future()
        with self._calls.serving(run.id, loop):
            run.start(lambda outcome: loop.call_soon_threadsafe(ended.set_result, outcome))
            try:
                outcome = await asyncio.shield(ended)
            except asyncio.CancelledError:
                run.interrupt()
                await asyncio.shield(ended)
                raise
        if isinstance(outcome, Exception):
            raise outcome
        return Result(*outcome)

    def tool_definition(
        self, form: Literal["openai", "openai-responses", "anthropic"] = "openai"
    ) -> dict[str, Any]:
        """`execute_code` for a model's `tools`. Pass the arguments of its calls to `run`."""
        description, schema = json.loads(self._native.definition())
        named = {"name": "execute_code", "description": description}
        forms: dict[str, dict[str, Any]] = {
            "openai": {"type": "function", "function": {**named, "parameters": schema}},
            "openai-responses": {
                "type": "function",
                **named,
                "parameters": schema,
                "strict": False,
            },
            "anthropic": {**named, "input_schema": schema},
        }
        if form not in forms:
            raise ValueError(f"the form must be one of {', '.join(forms)}")
        return forms[form]

    def close(self) -> None:
        """End the sessions, and let mounted servers exit."""
        self._native.close()

    def __enter__(self) -> Cell:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _signature(tool: Callable[..., Any] | Tool) -> Signature:
    # Only here, since importing pydantic takes longer than many runs.
    from toolcell._signature import Signature

    return Signature(tool if isinstance(tool, Tool) else Tool(tool))


def _encode(**fields: Any) -> str:
    given = {name: value for name, value in fields.items() if value is not None}
    return json.dumps(given, default=os.fspath, allow_nan=False)
