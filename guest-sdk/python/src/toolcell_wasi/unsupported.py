"""Clear failures for what WASI cannot do. The host hears of each, even if the script catches it."""

from __future__ import annotations

import errno
import sys
import traceback
from typing import Any, NoReturn

import _toolcell as host


def processes(*args: Any, **kwargs: Any) -> NoReturn:
    # These two try a command in passing, and do without it.
    callers = {
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe())
    }
    if not callers & {"platform", "uuid"}:
        host.unsupported("processes")
    raise OSError(errno.ENOTSUP, "the WASI sandbox cannot start processes")


def network(*args: Any, **kwargs: Any) -> NoReturn:
    host.unsupported("network")
    raise OSError(errno.ENOTSUP, "the WASI sandbox has no network")


def install() -> None:
    import concurrent.futures
    import http.client
    import multiprocessing.context
    import multiprocessing.process
    import os
    import socket
    import subprocess
    import urllib.request

    for name in ("system", "fork", "execv", "execve", "spawnv", "posix_spawn"):
        setattr(os, name, processes)
    for owner, name in [
        (subprocess.Popen, "__init__"),
        (multiprocessing.process.BaseProcess, "start"),
        (multiprocessing.context.BaseContext, "Pool"),
    ]:
        setattr(owner, name, processes)
    vars(multiprocessing)["Pool"] = vars(concurrent.futures)["ProcessPoolExecutor"] = processes

    for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr", "socketpair"):
        setattr(socket, name, network)
    vars(http.client)["HTTPSConnection"] = network
    socket.socket.__init__ = network  # type: ignore[method-assign]

    # Without `ssl`, HTTPS would fail as an unknown kind of URL.
    class HTTPSHandler(urllib.request.BaseHandler):
        https_open = network

    vars(urllib.request)["HTTPSHandler"] = HTTPSHandler
