"""Modules that take the place of standard ones which cannot work on WASI.

Each folder here goes on a search path, so a stand-in costs nothing until a script imports it.
"""

from __future__ import annotations

import sys


def install() -> None:
    (folder,) = __path__
    sys.path.append(f"{folder}/library")
