"""Changes a module once it is imported, so that a script which never imports it pays nothing."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

_changes: dict[str, Callable[[Any], None]] = {}


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _changes[self.name](module)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in _changes else None
        # A module of the same name in the workspace is not the one that needs the change.
        if spec and spec.origin and spec.origin.startswith("/usr/"):
            spec.loader = _Loader(name, spec.origin)
        return spec


def change(name: str, apply: Callable[[Any], None]) -> None:
    """Has `apply` called with the named module after each import of it."""
    if not _changes:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
    _changes[name] = apply
