"""Modules that take the place of standard ones which cannot work on WASI.

Each folder here goes on a search path, so a stand-in costs nothing until a script imports it.
"""

from __future__ import annotations

import concurrent.futures
import sys
from typing import Any

from toolcell_guest import after_import

(_FOLDER,) = __path__


def _imitate_processes(multiprocessing: Any) -> None:
    """Makes every start method behave as `fork`, and that the default one."""
    multiprocessing.__path__.insert(0, f"{_FOLDER}/multiprocessing")
    context = multiprocessing.context
    context._default_context._default_context = context._concrete_contexts["fork"]
    context.ForkServerContext._check_available = context.BaseContext._check_available
    for kind in (context.SpawnProcess, context.ForkServerProcess):
        kind._Popen = staticmethod(context.ForkProcess._Popen)


def install() -> None:
    sys.path.append(f"{_FOLDER}/library")
    concurrent.futures.__path__.insert(0, f"{_FOLDER}/futures")
    after_import.change("multiprocessing", _imitate_processes)
