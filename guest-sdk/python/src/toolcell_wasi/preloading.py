"""Imports the common modules before the snapshot, so that importing them costs a script nothing."""

from __future__ import annotations

import importlib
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

_shadowable: frozenset[str] = frozenset()


def install() -> None:
    for name in _PRELOADED:
        importlib.import_module(name)


def note_loaded_modules() -> None:
    global _shadowable
    _shadowable = frozenset(sys.modules) - _ALWAYS_LOADED


def let_workspace_shadow(code: CodeType) -> None:
    """As in native Python, a workspace's `secrets.py` wins over the preloaded one."""
    if "/workspace" not in sys.path:
        return
    for name in _shadowable.intersection(code.co_names):
        loaded = getattr(sys.modules.get(name), "__file__", None) or ""
        path = f"{sys.path[0]}/{name}.py"
        if loaded != path and os.path.isfile(path):
            sys.modules.pop(name, None)
