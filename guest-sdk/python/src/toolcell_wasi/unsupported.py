"""Makes what WASI cannot do fail clearly. The host hears of it even if the script catches that."""

from __future__ import annotations

import _locale
import errno
import locale
import sys
import traceback
from typing import Any, NoReturn

import _toolcell as host
from toolcell_guest import after_import


def _tell_host(feature: str) -> None:
    frames = traceback.walk_stack(sys._getframe())
    callers = {frame.f_globals.get("__name__") for frame, _ in frames}
    # These two modules try a command or a look-up in passing, and do without it.
    if not callers & {"platform", "uuid"}:
        host.unsupported(feature)


def processes(*args: Any, **kwargs: Any) -> NoReturn:
    _tell_host("processes")
    raise OSError(errno.ENOTSUP, "the WASI sandbox cannot start processes")


def network(*args: Any, **kwargs: Any) -> NoReturn:
    _tell_host("network")
    raise OSError(errno.ENOTSUP, "the WASI sandbox has no network")


def _set_locale(category: int, name: str | None = None, /) -> str:
    """Refuses the locales that the C library would accept by name and then treat as `C`."""
    if name and not set(name.split(";")) <= {"C", "POSIX", "C.UTF-8", "C.utf8"}:
        raise locale.Error("unsupported locale setting")
    return _locale.setlocale(category, name)


def _refuse_https(pools: Any) -> None:
    """Makes `requests` blame the missing network, where it would blame the missing `ssl`."""
    pools.HTTPSConnectionPool._new_conn = network


def install() -> None:
    import http.client
    import os
    import socket
    import subprocess
    import urllib.request

    for name in ("system", "fork", "execv", "execve", "spawnv", "posix_spawn"):
        setattr(os, name, processes)
    subprocess.Popen.__init__ = processes  # type: ignore[method-assign]

    vars(locale)["_setlocale"] = _set_locale

    for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr", "socketpair"):
        setattr(socket, name, network)
    # urllib3 would otherwise try a socket when it is imported, and so earn the hint.
    vars(socket)["has_ipv6"] = False
    vars(http.client)["HTTPSConnection"] = network
    socket.socket.__init__ = network  # type: ignore[method-assign]

    # Without `ssl`, HTTPS would fail as an unknown kind of URL.
    class HTTPSHandler(urllib.request.BaseHandler):
        https_open = network

    vars(urllib.request)["HTTPSHandler"] = HTTPSHandler
    after_import.change("urllib3.connectionpool", _refuse_https)
