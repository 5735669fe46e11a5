"""Makes up for how SQLite was built for WASI."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote

import _toolcell as host

_connect: Callable[..., sqlite3.Connection] = sqlite3.connect


def connect(database: Any, *args: Any, uri: bool = False, **options: Any) -> sqlite3.Connection:
    name = os.fsdecode(database)
    is_uri = uri and name.startswith("file:")
    location, _, query = name.partition("?") if is_uri else (f"file:{quote(name)}", "", "")
    path = os.path.abspath(unquote(location.removeprefix("file:").removeprefix("//")))
    if os.path.isfile(path) and not host.is_writable(path):
        # Even a reader takes a lock, and here a lock is a new folder beside the file.
        database, uri = f"{location}?{query}&mode=ro&vfs=unix-none", True
    connection = _connect(database, *args, uri=uri, **options)

    # SQLite's own generator has no seed, and would give the same numbers in every run.
    connection.create_function("random", 0, lambda: int.from_bytes(os.urandom(8), signed=True))
    connection.create_function("randomblob", 1, lambda size: os.urandom(max(int(size or 1), 1)))
    return connection


def install() -> None:
    vars(sqlite3)["connect"] = vars(sqlite3.dbapi2)["connect"] = connect
