"""Keeps the standard library and bundled packages in the snapshot, where no file backs them."""

from __future__ import annotations

import importlib
import io
import marshal
import os
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

# Imported at build time, and so free at run time.
_PRELOADED = """
    argparse array ast asyncio base64 binascii bisect calendar collections concurrent.futures
    configparser contextlib copy csv dataclasses datetime decimal difflib email.message
    email.parser email.utils encodings.ascii encodings.cp1252 encodings.cp437 encodings.latin_1
    encodings.utf_16 encodings.utf_8_sig enum fnmatch fractions functools glob gzip hashlib heapq
    hmac html html.parser inspect io ipaddress itertools json linecache logging math operator
    pathlib pickle pprint queue random re secrets shlex shutil sqlite3 statistics string struct
    tarfile tempfile textwrap tomllib traceback typing unicodedata urllib.parse uuid warnings
    xml.dom.minidom xml.etree.ElementTree yaml zipfile zlib zoneinfo _colorize _strptime
""".split()

_LEFT_OUT = frozenset(
    "__pycache__ antigravity curses ensurepip idlelib pydoc_data test tkinter turtle "
    "turtledemo venv".split()
)

# Marshalled code by module name, with the path that it was compiled from.
_modules: dict[str, tuple[str, bytes]] = {}
_zones: dict[str, bytes] = {}
_shadowable: frozenset[str] = frozenset()


class _SnapshotImporter:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _modules:
            return None
        origin = _modules[name][0]
        loader: Any = self
        spec = ModuleSpec(name, loader, origin=origin, is_package=origin.endswith("__init__.py"))
        spec.has_location = True
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def get_code(self, name: str) -> CodeType:
        code: CodeType = marshal.loads(_modules[name][1])
        return code

    def exec_module(self, module: ModuleType) -> None:
        exec(self.get_code(module.__name__), vars(module))


def _sources(path: str, name: str) -> Iterator[tuple[str, str]]:
    if not os.path.isdir(path):
        if path.endswith(".py"):
            yield name.removesuffix(".py").removesuffix(".__init__"), path
        return
    for child in sorted(os.listdir(path)):
        if child.removesuffix(".py") not in _LEFT_OUT and not child.startswith("config-"):
            yield from _sources(f"{path}/{child}", f"{name}.{child}".lstrip("."))


def _keep_zones() -> None:
    import zoneinfo
    import zoneinfo._common

    root = os.path.dirname(str(importlib.import_module("tzdata").__file__))
    distinct: dict[bytes, bytes] = {}
    with open(f"{root}/zones") as names:
        for name in names.read().split():
            with open(f"{root}/zoneinfo/{name}", "rb") as file:
                data = file.read()
            _zones[name] = distinct.setdefault(data, data)

    def load(key: str) -> io.BytesIO:
        if key not in _zones:
            raise zoneinfo.ZoneInfoNotFoundError(f"No time zone found with key {key}")
        return io.BytesIO(_zones[key])

    vars(zoneinfo._common)["load_tzdata"] = load
    vars(zoneinfo)["available_timezones"] = lambda: set(_zones)
    zoneinfo.reset_tzpath([])


def preload() -> None:
    for name in _PRELOADED:
        importlib.import_module(name)
    _keep_zones()


def seal() -> None:
    """Store every module, and forget the folders that exist only at build time."""
    global _shadowable
    yaml = os.path.dirname(str(sys.modules["yaml"].__file__))
    for name, path in (*_sources(sys.prefix, ""), *_sources(yaml, "yaml")):
        # Those already imported too, for `importlib.reload`.
        if name not in _modules:
            with open(path, "rb") as file:
                code = compile(file.read(), path, "exec", dont_inherit=True)
            _modules[name] = (path, marshal.dumps(code))
    for module in list(sys.modules.values()):
        if isinstance(vars(module).get("__path__"), list):
            module.__path__ = []
    sys.path.clear()
    sys.path_importer_cache.clear()
    importer: Any = _SnapshotImporter()
    sys.meta_path.append(importer)
    _shadowable = frozenset(sys.modules) - {*sys.builtin_module_names, "os", "io", "abc", "codecs"}


def let_workspace_shadow(code: CodeType) -> None:
    """As in native Python, a workspace's `secrets.py` wins over the preloaded one."""
    if "/workspace" not in sys.path:
        return
    for name in _shadowable.intersection(code.co_names):
        loaded = getattr(sys.modules.get(name), "__file__", None) or ""
        path = f"{sys.path[0]}/{name}.py"
        if loaded != path and os.path.isfile(path):
            sys.modules.pop(name, None)
