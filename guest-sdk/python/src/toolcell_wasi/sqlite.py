"""Makes up for how SQLite was built for WASI."""

from __future__ import annotations

import functools
import os
import sqlite3
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote

import _toolcell as host

_connect: Callable[..., sqlite3.Connection] = sqlite3.connect
_DATE_FUNCTIONS = ("date", "time", "datetime", "julianday", "unixepoch", "strftime")

# Standing in for the date functions slows them, so it is done only for a script that needs it.
script_mentions_local_time = False


def connect(database: Any, *args: Any, uri: bool = False, **options: Any) -> sqlite3.Connection:
    name = os.fsdecode(database)
    is_uri = uri and name.startswith("file:")
    location, _, query = name.partition("?") if is_uri else (f"file:{quote(name)}", "", "")
    path = os.path.abspath(unquote(location.removeprefix("file:").removeprefix("//")))
    if os.path.isfile(path) and not host.is_writable(path):
        # Even a reader takes a lock, and here a lock is a new folder beside the file.
        name, uri = f"{location}?{query}&mode=ro&vfs=unix-none", True
    connection = _connect(name, *args, uri=uri, **options)

    # Its own generator has no seed, and gives the same numbers in every run.
    connection.create_function("random", 0, lambda: int.from_bytes(os.urandom(8), signed=True))
    connection.create_function("randomblob", 1, lambda size: os.urandom(max(int(size or 1), 1)))
    if script_mentions_local_time:
        for function in _DATE_FUNCTIONS:
            stand_in = functools.partial(_in_utc, function)
            connection.create_function(function, -1, stand_in, deterministic=True)
    return connection


@functools.cache
def _calculator() -> sqlite3.Connection:
    return _connect(":memory:")


def _in_utc(function: str, *args: Any) -> Any:
    """Local time is UTC here, but the `localtime` modifier would make the result NULL."""
    kept = [value for value in args if str(value).lower() != "localtime"]
    slots = ", ".join("?" * len(kept))
    return _calculator().execute(f"select {function}({slots})", kept).fetchone()[0]


def install() -> None:
    vars(sqlite3)["connect"] = vars(sqlite3.dbapi2)["connect"] = connect
