"""Patches `os` so that renames and hard links work as usual in a workspace that is an overlay."""

from __future__ import annotations

import errno
import os
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_rename, _link = os.rename, os.link


def _move(source: str, target: str) -> None:
    try:
        _rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV or not _is_folder(source):
            raise
        _move_folder(source, target)


def _move_folder(source: str, target: str) -> None:
    """Moves a folder entry by entry. After a failure, it moves back what had been moved."""
    found = os.stat(source)
    replaced = os.lstat(target) if os.path.lexists(target) else None
    if replaced:
        # Like a rename, this fails unless the target is an empty folder.
        os.rmdir(target)
    os.mkdir(target)
    moved = []
    try:
        for name in os.listdir(source):
            _move(f"{source}/{name}", f"{target}/{name}")
            moved.append(name)
        os.rmdir(source)
    except BaseException:
        # What has moved is in the upper layer now, where any folder can be renamed.
        for name in moved:
            _rename(f"{target}/{name}", f"{source}/{name}")
        if replaced:
            os.chmod(target, replaced.st_mode)
        else:
            os.rmdir(target)
        raise
    os.chmod(target, found.st_mode)


def _is_folder(path: str) -> bool:
    return stat.S_ISDIR(os.lstat(path).st_mode)


def _absolute(path: Any, folder_fd: int | None = None) -> str:
    """Returns an absolute path in which all but the last name are resolved."""
    start = "" if folder_fd is None else f"/proc/self/fd/{folder_fd}"
    folder, name = os.path.split(os.path.join(start, os.fsdecode(path)).rstrip("/"))
    return os.path.join(os.path.realpath(folder), name)


def _with_folders(rename: Callable[..., None]) -> Callable[..., None]:
    """Wraps `rename` so that it also moves folders of the lower layer, which the kernel refuses."""

    def patched(
        src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None
    ) -> None:
        try:
            rename(src, dst, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            source, target = _absolute(src, src_dir_fd), _absolute(dst, dst_dir_fd)
            is_inside = source.startswith("/workspace/") and target.startswith("/workspace/")
            if not is_inside or not _is_folder(source):
                raise
            try:
                _move_folder(source, target)
            except OSError as failure:
                _keep_shutil_from_copying(failure)
                raise

    return patched


def _keep_shutil_from_copying(failure: OSError) -> None:
    """Makes `shutil.move` raise `failure`, instead of copying the folder and removing what it can.

    `shutil` is patched only now, since importing it would slow every start.
    """
    vars(failure)["_folder_must_stay"] = True
    shutil = sys.modules.get("shutil")
    if shutil is None or hasattr(shutil.copytree, "_is_guarded"):
        return
    copytree = shutil.copytree

    def guarded(*arguments: Any, **options: Any) -> Any:
        handled = sys.exc_info()[1]
        is_from_move = sys._getframe(1).f_code is shutil.move.__code__
        if handled and is_from_move and hasattr(handled, "_folder_must_stay"):
            raise handled
        return copytree(*arguments, **options)

    vars(guarded)["_is_guarded"] = True
    vars(shutil)["copytree"] = guarded


def _link_as_same_file(
    src: Any,
    dst: Any,
    *,
    src_dir_fd: int | None = None,
    dst_dir_fd: int | None = None,
    **options: Any,
) -> None:
    """Makes a hard link, and then makes the old name again so that both have one inode number.

    In a user namespace, a file of the lower layer and its new name get different inode numbers.
    `shutil.copy` would take them for two files, and empty both.
    """
    _link(src, dst, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd, **options)
    old, new = os.lstat(src, dir_fd=src_dir_fd), os.lstat(dst, dir_fd=dst_dir_fd)
    if stat.S_ISREG(old.st_mode) and old.st_ino != new.st_ino:
        os.unlink(src, dir_fd=src_dir_fd)
        _link(dst, src, src_dir_fd=dst_dir_fd, dst_dir_fd=src_dir_fd)


class _Unbound:
    """Wraps a function so that it does not become a method when it is a class attribute.

    Older versions of `pathlib` keep the functions of `os` as class attributes.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function

    def __call__(self, *arguments: Any, **options: Any) -> None:
        self._function(*arguments, **options)


def install() -> None:
    for name in ("rename", "replace"):
        vars(os)[name] = _Unbound(_with_folders(vars(os)[name]))
    vars(os)["link"] = _Unbound(_link_as_same_file)
