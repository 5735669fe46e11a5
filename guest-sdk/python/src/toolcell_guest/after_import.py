"""Changes a module once it is imported, so that a script which never imports it pays nothing."""

from __future__ import annotations

import sys
from _frozen_importlib_external import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

_changes: dict[str, tuple[Callable[[Any], None], str]] = {}


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path, target) if name in _changes else None
        if spec and spec.origin and spec.origin.startswith(_changes[name][1]):
            run_module = spec.loader.exec_module

            def run_and_change(module: ModuleType) -> None:
                run_module(module)
                _changes[name][0](module)

            spec.loader.exec_module = run_and_change
        return spec


def change(name: str, apply: Callable[[Any], None], below: str = "/usr/") -> None:
    """Has `apply` called with the named module after each import of it from the folder `below`.

    The default is the WASI guest's library, since a module of the same name in the workspace is
    not the one that needs the change.
    """
    if not _changes:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
    _changes[name] = (apply, below)
