"""Fills the gaps between this build of CPython and a native one."""

from __future__ import annotations

import builtins
import getpass
import hashlib
import hmac
import logging
import os
import sys
import tempfile
import time

import _toolcell as host

WORKSPACE = "/workspace"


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


def install() -> None:
    vars(hashlib)["pbkdf2_hmac"] = _pbkdf2_hmac
    # Scripts use `sys.maxsize` as infinity, which the largest 32-bit size is not.
    vars(sys)["maxsize"] = 2**63 - 1
    host.len.__module__ = "builtins"
    vars(builtins)["len"] = host.len
    for name in ("process_time", "thread_time"):
        setattr(time, name, lambda: host.cpu_nanoseconds() / 1e9)
        setattr(time, f"{name}_ns", host.cpu_nanoseconds)
    getpass.getuser = lambda: os.environ.get("USER", "sandbox")
    tempfile.tempdir = "/tmp"
    os.chdir(WORKSPACE)


def start() -> None:
    """Takes in what differs from one sandbox to the next."""
    variables = vars(os.environ)["_data"]
    host.load_environment(variables)
    if b"PYTHONPATH" in variables:
        sys.path[:0] = filter(None, os.environ["PYTHONPATH"].split(":"))
    vars(logging)["_startTime"] = time.time_ns()


def renew_stdin() -> None:
    """The old one may hold input of a session's last script."""
    stdin = open(0, encoding="utf-8", errors="surrogateescape", closefd=False)
    vars(sys).update(stdin=stdin, __stdin__=stdin)
