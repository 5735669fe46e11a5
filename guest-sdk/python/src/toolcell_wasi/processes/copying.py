"""Copies the script's data for a new process, as a fork would.

Plain data and instances of the script's own classes are copied. Everything else, such as a file, a
class or a queue, stays shared with the parent.
"""

from __future__ import annotations

import gc
import io
import pickle
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any

Variables = dict[str, Any]

_OWN_FOLDERS = ("/workspace/", "/mnt/data/")
_DATA_PACKAGES = {"array", "collections", "functools", "numpy", "pandas", "random", "types"}


def script_modules() -> dict[str, Variables]:
    """Returns the variables of `__main__` and of each module from the workspace."""
    found = {name: getattr(module, "__dict__", {}) for name, module in list(sys.modules.items())}
    return {
        name: variables
        for name, variables in found.items()
        if name == "__main__" or str(variables.get("__file__")).startswith(_OWN_FOLDERS)
    }


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def names_used_by_functions(modules: list[Variables]) -> set[str]:
    """Returns the global names that a process could reach. No other variable needs a copy."""
    functions = (found for found in gc.get_referrers(*modules) if isinstance(found, FunctionType))
    return {name for function in functions for name in _names_in(function.__code__)}


def _shared(index: int) -> Any:
    """Stands in the pickle for `Image._find_shared`."""


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, shared: list[Any]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._shared = shared
        self._packages = _DATA_PACKAGES | {name.partition(".")[0] for name in script_modules()}

    def reducer_override(self, value: Any) -> Any:
        """Chooses between copying and sharing. `pickle` copies the built-in containers unasked."""
        if value is _shared:
            return NotImplemented
        kind = type(value)
        if kind is MethodType:
            return MethodType, (value.__func__, value.__self__)
        is_data = str(kind.__module__).partition(".")[0] in self._packages
        # A copy with a finaliser would release what the original still holds.
        if is_data and not isinstance(value, type) and not hasattr(kind, "__del__"):
            try:
                recipe = value.__reduce_ex__(4)
            except Exception:
                recipe = None
            if isinstance(recipe, tuple):
                return recipe
        self._shared.append(value)
        return _shared, (len(self._shared) - 1,)


class _Unpickler(pickle.Unpickler):
    find_shared: Any

    def find_class(self, module: str, name: str) -> Any:
        """Is asked only for `_shared`, since every other function and class is itself shared."""
        return self.find_shared


class Image:
    """Holds values as they are now, and makes any number of copies of them later."""

    def __init__(self, values: dict[Any, Any]) -> None:
        self._shared: list[Any] = []
        self._uncopied: dict[Any, Any] = {}
        # These are the handles on pipes in the latest copy.
        self.handles: list[Any] = []
        if not self._keep(values):
            self._uncopied = {key: value for key, value in values.items() if not self._keep(value)}
            self._keep({key: values[key] for key in values.keys() - self._uncopied.keys()})

    def _keep(self, value: Any) -> bool:
        """Pickles a value, and returns whether it can be brought back."""
        file = io.BytesIO()
        try:
            _Pickler(file, self._shared).dump(value)
            self._pickled = file.getvalue()
            self._first_copy = self._load()
        except Exception:
            return False
        return True

    def _find_shared(self, index: int) -> Any:
        value = self._shared[index]
        if not hasattr(type(value), "_inherited"):
            return value
        # A child gets its own handle on a pipe, which it can close without closing the parent's.
        self.handles.append(value._inherited())
        return self.handles[-1]

    def _load(self) -> Any:
        self.handles = []
        unpickler = _Unpickler(io.BytesIO(self._pickled))
        unpickler.find_shared = self._find_shared
        return unpickler.load()

    def copy(self) -> dict[Any, Any]:
        values, self._first_copy = self._first_copy or self._load(), None
        return {**self._uncopied, **values}
