"""Fills the gaps between this build of CPython and a native one."""

from __future__ import annotations

import getpass
import logging
import os
import sys
import tempfile
import time

import _toolcell as host

WORKSPACE, DATA = "/workspace", "/mnt/data"


def install() -> None:
    for name in ("process_time", "thread_time"):
        setattr(time, name, lambda: host.cpu_nanoseconds() / 1e9)
        setattr(time, f"{name}_ns", host.cpu_nanoseconds)
    getpass.getuser = lambda: os.environ.get("USER", "sandbox")
    # Every file has this owner, and pytest checks that its temporary folder is its own.
    vars(os).update(getuid=lambda: 0, getgid=lambda: 0)
    tempfile.tempdir = "/tmp"
    os.chdir(DATA)


def start(directory: str) -> None:
    """Takes in what differs from one sandbox to the next."""
    if directory != DATA:
        os.chdir(directory)
    variables = vars(os.environ)["_data"]
    host.load_environment(variables)
    if b"PYTHONPATH" in variables:
        sys.path[:0] = filter(None, os.environ["PYTHONPATH"].split(":"))
    if b"TZ" in variables:
        time.tzset()
    vars(logging)["_startTime"] = time.time_ns()


def renew_stdin() -> None:
    """Opens stdin again, since the old object may hold input of a session's last script."""
    stdin = open(0, encoding="utf-8", errors="surrogateescape", closefd=False)
    vars(sys).update(stdin=stdin, __stdin__=stdin)
