"""The scripts of saved skills, as modules. Their source comes from the host's `skill_view` tool.

from host_skills.fleet_audit.timeouts import find_disabled  # fleet-audit/scripts/timeouts.py
"""

from __future__ import annotations

import sys

from toolcell_guest import rpc as _rpc
from toolcell_guest import tracebacks as _tracebacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

__path__: list[str] = []


class _Importer:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        package, *parts = name.split(".")
        if package != __name__ or len(parts) not in (1, 2):
            return None
        from importlib.machinery import ModuleSpec

        file = f"scripts/{parts[1]}.py" if parts[1:] else "SKILL.md"
        try:
            source = _rpc.call("skill_view", {"name": parts[0], "file": file})["content"]
        except _rpc.ToolError as error:
            raise ImportError(f"cannot import {name}: {error}", name=name) from None
        state = (f"{parts[0]}/{file}", source if parts[1:] else "")
        return ModuleSpec(name, self, loader_state=state, is_package=not parts[1:])  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        path, source = module.__spec__.loader_state
        module.__loader__ = _tracebacks.SourceLoader(path, source)  # type: ignore[assignment]
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))


sys.meta_path.append(_Importer())
