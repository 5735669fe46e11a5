"""Gives `os` the permission bits that WASI lacks, so that a private file's copy is private too."""

from __future__ import annotations

import contextlib
import errno
import operator
import os
import stat
from collections.abc import Callable, Iterator
from typing import Any

from wit_world.imports import modes

_ERRORS = {
    modes.Failure.DENIED: errno.EACCES,
    modes.Failure.READ_ONLY: errno.EROFS,
    modes.Failure.OTHER: errno.EIO,
}

_plain_stat, _plain_open, _plain_mkdir, _plain_access = os.stat, os.open, os.mkdir, os.access
_plain_entry_stat = os.DirEntry.stat
_mask = 0o022


def _with_mode(found: os.stat_result, mode: int | None) -> os.stat_result:
    if mode is None:
        return found
    pickled: Any = found.__reduce__()
    (kind, *fields), named_fields = pickled[1]
    with_mode: os.stat_result = pickled[0]((stat.S_IFMT(kind) | mode, *fields), named_fields)
    return with_mode


def _stat_without_mode(path: Any, dir_fd: int | None, follow_symlinks: bool) -> os.stat_result:
    """The C library reports a link's own inode, so `shutil` would copy a file onto itself."""
    if isinstance(path, int) or dir_fd is not None:
        return _plain_stat(path, dir_fd=dir_fd, follow_symlinks=follow_symlinks)
    found = _plain_stat(path, follow_symlinks=False)
    if not (follow_symlinks and stat.S_ISLNK(found.st_mode)):
        return found
    # This call makes a broken link fail under its own name.
    _plain_stat(path)
    return _plain_stat(os.path.realpath(path))


def _stat(path: Any, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> os.stat_result:
    return _with_mode(_stat_without_mode(path, dir_fd, follow_symlinks), modes.take())


def _lstat(path: Any, *, dir_fd: int | None = None) -> os.stat_result:
    return _stat(os.fspath(path), dir_fd=dir_fd, follow_symlinks=False)


def _fstat(fd: int) -> os.stat_result:
    return _stat(operator.index(fd))


def _entry_stat(entry: os.DirEntry[Any], *, follow_symlinks: bool = True) -> os.stat_result:
    modes.take()
    found = _plain_entry_stat(entry, follow_symlinks=follow_symlinks)
    mode = modes.take()
    if mode is None:
        # The entry has answered from its cache, and its file may be gone by now.
        with contextlib.suppress(OSError):
            _plain_stat(entry.path, follow_symlinks=follow_symlinks)
            mode = modes.take()
    return _with_mode(found, mode)


def _chmod(
    path: Any, mode: int, *, dir_fd: int | None = None, follow_symlinks: bool = True
) -> None:
    bits = operator.index(mode) & 0o777
    if stat.S_ISLNK(_stat_without_mode(path, dir_fd, follow_symlinks).st_mode):
        raise NotImplementedError("chmod: follow_symlinks unavailable on this platform")
    if (failure := modes.change(bits)) is not None:
        number = _ERRORS[failure]
        name = path if isinstance(path, int) else os.fspath(path)
        raise OSError(number, os.strerror(number), name)


def _fchmod(fd: int, mode: int) -> None:
    _chmod(operator.index(fd), mode)


def use_default_modes() -> None:
    """Has the host give new files and folders all that the umask leaves."""
    modes.set_for_new(0o666 & ~_mask, 0o777 & ~_mask)


@contextlib.contextmanager
def _creating_with(mode: int) -> Iterator[None]:
    bits = operator.index(mode) & 0o777 & ~_mask
    modes.set_for_new(bits, bits)
    try:
        yield
    finally:
        use_default_modes()


def _open(path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
    with _creating_with(mode):
        return _plain_open(path, flags, dir_fd=dir_fd)


def _mkdir(path: Any, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
    with _creating_with(mode):
        _plain_mkdir(path, dir_fd=dir_fd)


def _umask(mask: int, /) -> int:
    global _mask
    old, _mask = _mask, operator.index(mask) & 0o777
    use_default_modes()
    return old


def _access(path: Any, mode: int, **options: Any) -> bool:
    if not _plain_access(path, mode, **options):
        return False
    options.pop("effective_ids", None)
    return not mode & os.X_OK or bool(_stat(path, **options).st_mode & 0o111)


def install() -> None:
    replacements: dict[str, Callable[..., Any]] = {
        "stat": _stat,
        "lstat": _lstat,
        "fstat": _fstat,
        "chmod": _chmod,
        "fchmod": _fchmod,
        "open": _open,
        "mkdir": _mkdir,
        "umask": _umask,
        "access": _access,
    }
    for name, replacement in replacements.items():
        for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if getattr(os, name, None) in supported:
                supported.add(replacement)
    os.supports_dir_fd.add(_chmod)
    os.supports_fd.add(_chmod)
    vars(os).update(replacements)
    os.DirEntry.stat = _entry_stat  # type: ignore[method-assign, assignment]
