"""Imports the common modules before the snapshot, so that importing them costs a script nothing."""

from __future__ import annotations

import importlib
import itertools
import os
import sys
from types import CodeType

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

# Native Python has imported these before a script starts, so no module of the script's hides them.
_ALWAYS_LOADED = {*sys.builtin_module_names, "os", "io", "abc", "codecs"}

_LIBRARY = "/usr/"

_shadowable: frozenset[str] = frozenset()


def install() -> None:
    for name in _PRELOADED:
        importlib.import_module(name)


def note_loaded_modules() -> None:
    global _shadowable
    _shadowable = frozenset(sys.modules) - _ALWAYS_LOADED


def let_workspace_shadow(code: CodeType) -> None:
    """Lets a workspace's module, such as `secrets.py`, hide a preloaded one as it does natively."""
    for name in _shadowable.intersection(code.co_names):
        loaded = getattr(sys.modules.get(name), "__file__", None) or _LIBRARY
        if loaded.startswith(_LIBRARY) and _has_own_module(name):
            for each in [it for it in sys.modules if it.partition(".")[0] == name]:
                del sys.modules[each]


def _has_own_module(name: str) -> bool:
    """Whether a folder that comes before the library, such as the workspace, has this module."""
    own_folders = itertools.takewhile(lambda folder: not str(folder).startswith(_LIBRARY), sys.path)
    return any(
        os.path.isfile(f"{folder}/{name}.py") or os.path.isfile(f"{folder}/{name}/__init__.py")
        for folder in own_folders
    )
