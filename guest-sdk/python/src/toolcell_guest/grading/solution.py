"""The solution's side, which does whatever its tests ask."""

from __future__ import annotations

import _io
import _operator
import builtins
import sys

from toolcell_guest import tracebacks
from toolcell_guest.grading import messages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_OPERATIONS: dict[str, Any] = {
    **{name: getattr(builtins, name) for name in [*messages.FUNCTIONS, "getattr"]},
    **{
        name: getattr(_operator, f"{name}_" if name in ("and", "or") else name)
        for name in [*messages.OPERATORS, *messages.BINARY_OPERATORS, "eq"]
    },
    "enter": lambda manager: manager.__enter__(),
    "exit": lambda manager, kind, *_: manager.__exit__(kind, kind and kind(), None),
    "copy": lambda value: __import__("copy").copy(value),
    "deepcopy": lambda value: __import__("copy").deepcopy(value),
    "instancecheck": lambda kind, value: isinstance(value, kind),
    "subclasscheck": lambda kind, other: issubclass(other, kind),
    "await": lambda coroutine: __import__("asyncio").run(coroutine),
}


class _TestsEnded(BaseException):
    pass


class _Solution(messages.Link):
    def __init__(self, variables: dict[str, Any]) -> None:
        super().__init__()
        self._variables = variables
        self._stdout = sys.stdout

    def perform(self, operation: str, *args: Any) -> Any:
        if operation == "call":
            return self.perform_call(*args)
        if operation == "capture":
            sys.stdout = _io.StringIO()
            return None
        if operation == "release":
            captured, sys.stdout = sys.stdout, self._stdout
            return captured.getvalue() if isinstance(captured, _io.StringIO) else ""
        if operation == "get":
            return self._variables[args[0]]
        return _OPERATIONS[operation](*args)

    def ended(self) -> BaseException:
        return _TestsEnded()

    def describe(self, error: Exception) -> str:
        return tracebacks.format_error(error)


def run(source: str, variables: dict[str, Any], run_source: Callable[[], None]) -> None:
    # The tests use the solution as they would a module, so its `__main__` block must not run.
    variables["__name__"] = "solution"
    sys.modules["solution"] = sys.modules["__main__"]
    run_source()
    names = [name for name in variables if not name.startswith("__")]
    # The functions come along, which saves the tests a request for each.
    functions = {name: variables[name] for name in names if type(variables[name]) is type(run)}
    try:
        _Solution(variables).converse(["ready", names, functions])
    except _TestsEnded:
        return
