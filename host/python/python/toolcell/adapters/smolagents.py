"""The adapter for smolagents: `agent = code_mode(CodeAgent(tools=[...], model=model))`."""

from __future__ import annotations

import dataclasses
import inspect
import io
import threading
from collections.abc import Awaitable
from typing import Any, TypeVar

import pydantic
from toolcell._cell import Cell
from toolcell._result import Image, Result
from toolcell._session import Session
from toolcell._tool import NotMadeError
from toolcell.adapters import _smolagents_guest as guest
from toolcell.adapters._cells import Cells, InnerTool
from toolcell.adapters._extras import needs_extra
from toolcell.adapters._script import Script

with needs_extra("smolagents"):
    import PIL.Image
    from smolagents import ActionStep, AgentImage, CodeAgent
    from smolagents.local_python_executor import CodeOutput, InterpreterError, PythonExecutor
    from smolagents.utils import truncate_content

__all__ = ["code_mode"]

_Agent = TypeVar("_Agent", bound=CodeAgent)
# Pillow hands some other formats to outside programs, and a script chooses these bytes.
_IMAGE_FORMATS = ["PNG", "JPEG", "GIF", "WEBP"]
_IS_SET_UP = "'_toolcell' in globals()"
_SET_UP = """
_toolcell = {"__name__": "toolcell"}
exec(compile(_toolcell_source, "<toolcell>", "exec"), _toolcell)
globals().update(_toolcell["script_globals"](*_toolcell_arguments))
del _toolcell_source, _toolcell_arguments
"""


def code_mode(agent: _Agent, **options: Any) -> _Agent:
    """Make a `CodeAgent` run its code in toolcell, and return it. Its tools stay on the host.

    `options` are those of `Cell`, and `read_only`, which names the tools that change nothing.
    """
    if not isinstance(agent, CodeAgent):
        raise TypeError(f"code_mode takes a CodeAgent, and not a {type(agent).__name__}")
    cells = Cells(options)
    # In a step, the agent would show a bad option to the model and go on.
    _cell(cells, {**agent.tools, **agent.managed_agents})
    executor = _Executor(agent, cells)
    agent.cleanup()
    agent.python_executor = executor
    # An executor's output has no place for images.
    agent.step_callbacks.register(ActionStep, executor.show_images)
    return agent


class _Objects:
    """Carries values over the bridge, and keeps those that cannot cross."""

    def __init__(self) -> None:
        self._kept: list[Any] = []
        self._lock = threading.Lock()

    def pack(self, value: Any) -> Any:
        return guest.pack(value.to_raw() if isinstance(value, AgentImage) else value, self._convert)

    def unpack(self, value: Any) -> Any:
        return guest.unpack(value, lambda number, _: self._kept[number])

    def _convert(self, value: Any) -> Any:
        if isinstance(value, pydantic.BaseModel):
            return value.model_dump()
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        with self._lock:
            self._kept.append(value)
            return guest.HostObject(len(self._kept) - 1, truncate_content(str(value)))


class _Script(Script):
    def __init__(self, tools: dict[str, Any], objects: _Objects) -> None:
        super().__init__()
        self._tools = tools
        self._objects = objects
        self.answers: list[Any] = []

    def call(self, name: str, arguments: dict[str, Any]) -> Any:
        # A bare `except` can catch the exit that `final_answer` raises.
        if self.answers:
            raise NotMadeError("the final answer has been given")
        result = self._tools[name](**self._objects.unpack(arguments))
        if inspect.isawaitable(result):
            return self._wait(name, result)
        return self._finish(name, result)

    async def _wait(self, name: str, result: Awaitable[Any]) -> Any:
        return self._finish(name, await result)

    def _finish(self, name: str, result: Any) -> Any:
        if name != "final_answer":
            return self._objects.pack(result)
        self.answers.append(result)
        return None


class _Executor(PythonExecutor):
    def __init__(self, agent: CodeAgent, cells: Cells) -> None:
        # The agent reads a failed script's output from here.
        self.state = {"_print_outputs": ""}
        self._agent = agent
        self._cells = cells
        self._tools: dict[str, Any] = {}
        self._variables: dict[str, Any] = {}
        self._unsent = True
        self._objects = _Objects()
        self._session: Session | None = None
        self._images: list[Image] = []

    def send_variables(self, variables: dict[str, Any]) -> None:
        # The agent calls this as each run starts. After a reset it remembers only the new task.
        if len(self._agent.memory.steps) <= 1:
            self._end_session()
            self._variables, self._objects = {}, _Objects()
        self._variables.update(variables)
        self._unsent = True

    def send_tools(self, tools: dict[str, Any]) -> None:
        self._tools = dict(tools)
        self._unsent = True

    def __call__(self, code_action: str) -> CodeOutput:
        self.state["_print_outputs"] = ""
        session, notice = self._prepare()
        script = _Script(self._tools, self._objects)
        with script.running():
            result = session.run(code_action)
        self._images += result.images
        # A failed script's stderr is its traceback, which the error shows.
        logs = notice + result.output + (result.stderr if result.status == "success" else "")
        logs = truncate_content(logs, self._agent.max_print_outputs_length or len(logs))
        self.state["_print_outputs"] = logs
        if script.answers:
            return CodeOutput(script.answers[0], logs, is_final_answer=True)
        if result.status != "success":
            raise InterpreterError(_failure(result))
        if result.warning:
            logs += f"warning: {result.warning}\n"
        value = result.value_text if result.value is None else result.value
        return CodeOutput(value, logs, is_final_answer=False)

    def _prepare(self) -> tuple[Session, str]:
        """Returns a session that has the tools and variables, and what the model must be told."""
        cell = _cell(self._cells, self._tools)
        had_session = self._session is not None
        if self._session is None or self._session.cell is not cell:
            self._end_session()
            self._session = cell.session()
        # A limit, or a long pause, may have ended the session since the last step.
        is_kept = had_session and self._session.run(_IS_SET_UP).value is True
        if self._unsent or not is_kept:
            parameters = {name: list(tool.inputs) for name, tool in self._tools.items()}
            variables = {name: self._objects.pack(value) for name, value in self._variables.items()}
            inputs = {
                "_toolcell_source": inspect.getsource(guest),
                "_toolcell_arguments": [parameters, variables],
            }
            result = self._session.run(_SET_UP, inputs=inputs)
            if result.status != "success":
                raise InterpreterError(f"The sandbox could not be set up: {_failure(result)}")
            self._unsent = False
        is_lost = had_session and not is_kept
        return self._session, "The variables of earlier steps are lost.\n" if is_lost else ""

    def show_images(self, step: ActionStep) -> None:
        images, self._images = self._images, []
        for image in images:
            try:
                opened = PIL.Image.open(io.BytesIO(image.read()), formats=_IMAGE_FORMATS)
                opened.load()
            except (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError) as error:
                step.observations = f"{step.observations or ''}\nAn image is broken: {error}"
            else:
                step.observations_images = [*(step.observations_images or []), opened]

    def _end_session(self) -> None:
        if self._session:
            self._session.end()
        self._session = None

    def cleanup(self) -> None:
        self._end_session()
        self._cells.close()


def _cell(cells: Cells, tools: dict[str, Any]) -> Cell:
    return cells.offer([_inner_tool(name, tool) for name, tool in tools.items()]).cell


def _inner_tool(name: str, tool: Any) -> InnerTool:
    # A `CodeAgent` checks no types, and a value's packed form would not fit them.
    fields = {
        field: {"description": schema["description"]} for field, schema in tool.inputs.items()
    }
    return InnerTool(name, tool.description, {"properties": fields})


def _failure(result: Result) -> str:
    parts = {"": result.error, "warning: ": result.warning, "hint: ": result.hint}
    return "\n".join(label + text.rstrip() for label, text in parts.items() if text)
