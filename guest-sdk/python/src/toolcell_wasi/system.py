"""Fills the gaps between this build of CPython and a native one."""

from __future__ import annotations

import getpass
import hashlib
import hmac
import io
import logging
import os
import shutil
import sys
import tempfile
import time
from typing import Any

from wit_world.imports import host

WORKSPACE = "/workspace"
_plain_copytree = shutil.copytree


class _WholeWrites(io.FileIO):
    """The host takes a large write in parts, and an unbuffered text stream would drop the rest."""

    def write(self, data: Any, /) -> int:
        written = io.FileIO.write(self, data)
        if type(data) is not bytes or written < len(data):
            view = memoryview(data).cast("B")
            while written < len(view):
                written += io.FileIO.write(self, view[written:])
        return written


def _unbuffered(old: Any) -> io.TextIOWrapper:
    raw = _WholeWrites(old.fileno(), "wb", closefd=False)
    raw.name = old.name
    new = io.TextIOWrapper(raw, "utf-8", old.errors, write_through=True)
    vars(new)["mode"] = "w"
    return new


def _pbkdf2_hmac(
    hash_name: str, password: bytes, salt: bytes, iterations: int, dklen: int | None = None
) -> bytes:
    size = hashlib.new(hash_name).digest_size
    length = size if dklen is None else dklen
    if iterations < 1 or length < 1:
        raise ValueError("iterations and key length must be greater than 0")
    key = b""
    for index in range(1, -(-length // size) + 1):
        link, block = bytes(salt) + index.to_bytes(4), 0
        for _ in range(iterations):
            link = hmac.digest(password, link, hash_name)
            block ^= int.from_bytes(link)
        key += block.to_bytes(size)
    return key[:length]


def _copytree(*arguments: Any, **options: Any) -> Any:
    """`shutil.move` answers a refused rename by copying, which would leave half a folder."""
    handled = sys.exception()
    if isinstance(handled, PermissionError) and sys._getframe(1).f_code is shutil.move.__code__:
        raise handled
    return _plain_copytree(*arguments, **options)


def install() -> None:
    vars(hashlib)["pbkdf2_hmac"] = _pbkdf2_hmac
    vars(shutil)["copytree"] = _copytree
    vars(os)["_exit"] = lambda code: host.exit(code & 0xFF)
    for name in ("process_time", "thread_time"):
        setattr(time, name, lambda: host.cpu_nanoseconds() / 1e9)
        setattr(time, f"{name}_ns", host.cpu_nanoseconds)
    getpass.getuser = lambda: os.environ.get("USER", "sandbox")
    tempfile.tempdir = "/tmp"
    for name in ("stdout", "stderr"):
        vars(sys)[name] = vars(sys)[f"__{name}__"] = _unbuffered(vars(sys)[name])
    sys.dont_write_bytecode = True
    os.environ.clear()


def start() -> None:
    """What could not be done at build time."""
    os.chdir(WORKSPACE)
    sys.path += filter(None, os.environ.get("PYTHONPATH", "").split(":"))
    vars(logging)["_startTime"] = time.time_ns()


def renew_stdin() -> None:
    """The old one may hold input of a session's last script."""
    stdin = open(0, encoding="utf-8", errors="surrogateescape", closefd=False)
    vars(sys).update(stdin=stdin, __stdin__=stdin)
