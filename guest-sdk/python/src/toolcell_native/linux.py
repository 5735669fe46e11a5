"""Wraps the system calls that `os` lacks."""

from __future__ import annotations

import ctypes
import os
import sys

if sys.platform != "linux":
    raise ImportError(f"confinement needs Linux, and this is {sys.platform}")

_libc = ctypes.CDLL(None, use_errno=True)

PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_SECCOMP, PR_SET_CHILD_SUBREAPER = 1, 4, 22, 36
_PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 24, 38
_CAPABILITY_VERSION = 0x20080522
_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446


def call(function: str, *arguments: int | str | bytes | None, doing: str = "") -> int:
    converted = [
        ctypes.c_long(arg) if isinstance(arg, int) else None if arg is None else os.fsencode(arg)
        for arg in arguments
    ]
    result: int = getattr(_libc, function)(*converted)
    if result == -1:
        raise OSError(f"cannot {doing or function}: {os.strerror(ctypes.get_errno())}")
    return result


def last_errno() -> int:
    return ctypes.get_errno()


def words(size: int, *values: int) -> bytes:
    return b"".join(value.to_bytes(size, sys.byteorder) for value in values)


def address(data: bytes) -> int:
    return ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0


def prctl(option: int, value: int, more: bytes | None = None) -> None:
    call("prctl", option, value, more, 0, 0)


def drop_privileges() -> None:
    for capability in range(64):
        if _libc.prctl(_PR_CAPBSET_DROP, ctypes.c_long(capability), None, None, None):
            break
    call("capset", words(4, _CAPABILITY_VERSION, 0), bytes(24))
    prctl(_PR_SET_NO_NEW_PRIVS, 1)
    # The script has our user id. This keeps it away from our memory and descriptors.
    prctl(PR_SET_DUMPABLE, 0)


def scope_abstract_sockets() -> bool:
    """Cuts off the host's abstract sockets, and returns whether that worked.

    A sandbox that shares the host's network can reach them. Landlock prevents it from Linux 6.12.
    """
    try:
        ruleset = call("syscall", _LANDLOCK_CREATE_RULESET, words(8, 0, 0, 1), 24, 0)
    except OSError:
        return False
    call("syscall", _LANDLOCK_RESTRICT_SELF, ruleset, 0, doing="apply Landlock")
    os.close(ruleset)
    return True
