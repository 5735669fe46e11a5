"""What scripts need on a workspace whose changes go to an overlay."""

from __future__ import annotations

import errno
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def _move_folder(source: Any, target: Any) -> None:
    found = os.stat(source)
    try:
        os.mkdir(target)
    except FileExistsError:
        # Fails as a rename would, unless it is an empty folder.
        os.rmdir(target)
        os.mkdir(target)
    for name in os.listdir(source):
        os.rename(os.path.join(source, name), os.path.join(target, name))
    os.chmod(target, found.st_mode)
    os.rmdir(source)


def _with_folders(rename: Callable[..., None]) -> Callable[..., None]:
    """The kernel does not rename a folder of the lower layer, and leaves that to the program."""

    def patched(src: Any, dst: Any, **folders: Any) -> None:
        try:
            rename(src, dst, **folders)
        except OSError as error:
            if error.errno != errno.EXDEV or any(folders.values()) or not _stays_inside(src, dst):
                raise
            _move_folder(os.fsdecode(src), os.fsdecode(dst))

    return patched


def _stays_inside(source: Any, target: Any) -> bool:
    ends = [os.path.realpath(os.fsdecode(path)) for path in (source, target)]
    is_folder = os.path.isdir(source) and not os.path.islink(source)
    return is_folder and all(path.startswith("/workspace/") for path in ends)


class _Unbound:
    """`pathlib` once kept these as class attributes, where a function would become a method."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function

    def __call__(self, *arguments: Any, **options: Any) -> None:
        self._function(*arguments, **options)


def install() -> None:
    for name in ("rename", "replace"):
        vars(os)[name] = _Unbound(_with_folders(vars(os)[name]))
