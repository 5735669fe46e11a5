"""Runs a script as the interpreter would run a file."""

from __future__ import annotations

import _io
import atexit
import gc
import sys

from toolcell_guest import last_value, tracebacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any

_ALLOW_TOP_LEVEL_AWAIT = 0x2000
_IS_COROUTINE = 0x80

_reserve: list[bytes] = []


def take_reserve() -> None:
    """Sets memory aside, so that a traceback can still be printed when the rest has run out."""
    _reserve[:] = [bytes(512 * 1024)]


def release_reserve() -> None:
    _reserve.clear()


take_reserve()


class Runner:
    """Holds `__main__`, whose variables last from one program to the next."""

    def __init__(self, before_run: Callable[[CodeType], None] = lambda code: None) -> None:
        self._before_run = before_run
        self._has_main = False

    def execute(self, program: dict[str, Any], directory: str) -> dict[str, Any]:
        """Takes the protocol's `Program`, and returns its `Completion`."""
        exit_code, exception, value = 0, None, None
        try:
            value = self._run(program, directory)
        except SystemExit as request:
            exit_code, exception = _exit_status(request)
        except BaseException as error:
            release_reserve()
            exit_code, exception = 1, tracebacks.report(error)
        if program["last"]:
            try:
                _shut_down()
            except MemoryError:
                # Only the search for unflushed files needs memory, and the script itself is done.
                pass
            except BaseException as error:
                exit_code, exception = exit_code or 1, exception or tracebacks.report(error)
        _flush([sys.stdout, sys.stderr])
        return {"exit_code": exit_code, "exception": exception, "value": value}

    def _run(self, program: dict[str, Any], directory: str) -> dict[str, Any] | None:
        """Runs the program, and returns the description of its last expression's value."""
        name, source = program["name"], program["source"]
        path = f"{directory}/{name}"
        sys.argv = [name, *program["args"]]
        for folder in (directory, path.rpartition("/")[0]):
            if program["local_imports"] and folder not in sys.path:
                sys.path.insert(0, folder)
        if not self._has_main:
            # The module is made only now, since one in a snapshot would never be finalised.
            self._has_main = True
            sys.modules["__main__"] = type(sys)("__main__")
        variables = vars(sys.modules["__main__"])
        variables.setdefault("__builtins__", sys.modules["builtins"])
        variables["__file__"] = path
        variables["__loader__"] = tracebacks.SourceLoader(name, source)
        variables.update(program["inputs"] or ())
        if program["role"] == "script":
            self._evaluate(last_value.keeping_value(source, name, _ALLOW_TOP_LEVEL_AWAIT), name)
            return last_value.describe(variables.pop(last_value.VARIABLE, None))
        from toolcell_guest.grading import solution, tests

        side = solution if program["role"] == "solution" else tests
        side.run(source, variables, lambda: self._evaluate(source, name))
        return None

    def _evaluate(self, source: Any, name: str) -> None:
        code = compile(source, name, "exec", _ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        self._before_run(code)
        body = eval(code, vars(sys.modules["__main__"]))
        if code.co_flags & _IS_COROUTINE:
            import asyncio

            asyncio.run(body)


def _exit_status(request: SystemExit) -> tuple[int, dict[str, str] | None]:
    if request.code is None or isinstance(request.code, int):
        return (request.code or 0) & 0xFF, None
    text = f"{request.code}\n"
    tracebacks.show(text)
    return 1, tracebacks.describe(request, text)


def _flush(files: list[Any]) -> None:
    for file in files:
        try:
            file.flush()
        except Exception:
            # The script has closed this file, or put something else in its place.
            continue


def _open_files() -> list[Any]:
    # What existed before the script is frozen, so this sees only the script's own objects.
    return [found for found in gc.get_objects() if issubclass(type(found), _io._IOBase)]


def _shut_down() -> None:
    threading: Any = sys.modules.get("threading")
    if hasattr(threading, "_shutdown"):
        threading._shutdown()
    atexit._run_exitfuncs()
    # The collector may close a raw file before the buffer on top of it.
    _flush(_open_files())
    sys.modules["__main__"] = type(sys)("__main__")
    # `multiprocessing` gives the module this second name, which would keep its variables alive.
    sys.modules.pop("__mp_main__", None)
    gc.collect()
