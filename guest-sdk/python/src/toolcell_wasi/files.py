"""Gives `os` the functions on files that this build of CPython lacks."""

from __future__ import annotations

import operator
import os
import shutil
import stat
import sys
from typing import Any

import _toolcell as host

# The C library reaches every absolute path through this descriptor.
_ROOT = 3

_plain_copytree = shutil.copytree


def chmod(path: Any, mode: int, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> None:
    if isinstance(path, int):
        error = host.change_mode(path, b"", mode)
    else:
        path = os.fspath(path)
        # This also raises the usual errors for a path that is empty, invalid or missing.
        if stat.S_ISLNK(os.stat(path, dir_fd=dir_fd, follow_symlinks=follow_symlinks).st_mode):
            raise NotImplementedError("chmod: follow_symlinks unavailable on this platform")
        name = os.fsencode(path)
        if dir_fd is None or os.path.isabs(name):
            dir_fd, name = _ROOT, os.path.join(os.getcwdb(), name).lstrip(b"/") or b"."
        error = host.change_mode(dir_fd, name, mode)
    if error:
        raise OSError(error, os.strerror(error), path)


def fchmod(fd: int, mode: int) -> None:
    chmod(operator.index(fd), mode)


def _copytree(*arguments: Any, **options: Any) -> Any:
    """`shutil.move` answers a refused rename by copying, which would leave half a folder."""
    handled = sys.exception()
    if isinstance(handled, PermissionError) and sys._getframe(1).f_code is shutil.move.__code__:
        raise handled
    return _plain_copytree(*arguments, **options)


def install() -> None:
    added = {"chmod": chmod, "fchmod": fchmod, "umask": host.umask, "dup": host.dup, "dup2": host.dup2}
    vars(os).update(added)
    vars(sys.modules["posix"]).update(added)
    os.supports_dir_fd.add(chmod)
    os.supports_fd.add(chmod)
    vars(shutil)["copytree"] = _copytree
