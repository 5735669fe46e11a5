"""Makes installed packages importable.

Python starts without `site`, since installed code must not run before the confinement.
"""

from __future__ import annotations

import _frozen_importlib
import site
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_OURS = ("toolcell_", "host_tools", "host_skills", "hermes_tools")
# Of the standard library, only these look at what is installed.
_SEE_PACKAGES = ("distutils", "importlib.metadata", "pkgutil", "ssl")


class _PthFiles:
    """Defers the .pth files until an import can depend on them.

    Running them can take several times as long as Python's own start.
    """

    def __init__(self) -> None:
        self.waiting: list[tuple[Any, ...]] = []
        self.run = site.addpackage

    def find_spec(self, name: str, path: Any = None, _: object = None) -> ModuleSpec | None:
        if not self.waiting or name.startswith(_OURS):
            return None
        if name.partition(".")[0] in sys.stdlib_module_names and name not in _SEE_PACKAGES:
            return None
        waiting, self.waiting = self.waiting, []
        for arguments in waiting:
            self.run(*arguments)
        # The .pth files may have added finders, which the search that is under way would miss.
        found: ModuleSpec | None = vars(_frozen_importlib)["_find_spec"](name, path)
        return found


class _BundledYaml:
    """Imports the bundled PyYAML. It is the last finder, so an installed PyYAML wins."""

    def __init__(self, archive: bytes) -> None:
        self._archive = archive

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name.partition(".")[0] != "yaml":
            return None
        import io
        import zipfile
        from importlib.machinery import ModuleSpec

        self._files = zipfile.ZipFile(io.BytesIO(self._archive))
        file = "yaml/__init__.py" if name == "yaml" else f"{name.replace('.', '/')}.py"
        if file not in self._files.namelist():
            return None
        return ModuleSpec(name, self, origin=file, is_package=name == "yaml")  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        file = vars(module)["__spec__"].origin
        exec(compile(self._files.read(file), file, "exec", dont_inherit=True), vars(module))


def install(python_path: str, yaml_zip: bytes) -> None:
    files = _PthFiles()
    if hasattr(sys, "stdlib_module_names"):
        vars(site)["addpackage"] = lambda *arguments: files.waiting.append(arguments)
    site.main()
    vars(site)["addpackage"] = files.run
    sys.path[:0] = filter(None, python_path.split(":"))
    sys.meta_path[:] = [files, *sys.meta_path, _BundledYaml(yaml_zip)]
