"""Checks, before any script runs, that the mounts are those that the host asked for.

An engine may ignore a mount's options, and a path may have become a link since the host looked.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class WrongWorkspace(Exception):
    pass


def check(setup: dict[str, Any]) -> None:
    try:
        _check_folders(setup)
        for mask in [] if setup["copy"] else setup["masks"]:
            _check_mask(mask)
        if setup["marker"]:
            _remove_marker(f"/workspace/{setup['marker']}")
    except OSError as problem:
        raise WrongWorkspace(problem) from None


def _check_folders(setup: dict[str, Any]) -> None:
    if setup["scratch_inode"] not in (None, os.stat("/tmp").st_ino):
        raise WrongWorkspace("another folder was mounted in place of /tmp")
    # An overlay has inode numbers of its own, so its lower layer can be recognised only by the
    # "witnesses": entries whose change times the host has recorded.
    is_same = setup["layer"] or setup["source_inode"] in (None, os.stat("/workspace").st_ino)
    if not is_same or (setup["witnesses"] and not any(map(_is_found, setup["witnesses"]))):
        raise WrongWorkspace("another folder was mounted in place of the workspace")
    if setup["source"] and not setup["copy"] and not setup["writable"]:
        _check_is_read_only("/workspace")
    if setup["packages"]:
        _check_is_read_only("/site-packages")


def _is_found(witness: dict[str, Any]) -> bool:
    try:
        return bool(os.lstat(f"/workspace/{witness['name']}").st_ctime_ns == witness["changed"])
    except OSError:
        return False


def _check_mask(mask: dict[str, Any]) -> None:
    path, kind = f"/workspace/{mask['path']}", mask["kind"]
    found = os.lstat(path)
    if kind.startswith("hidden"):
        is_right = found.st_mode & 0o777 == 0
    elif kind == "replaced":
        is_right = found.st_mode & 0o777 == 0o444 and found.st_size == mask["size"]
    else:
        is_right = found.st_ino == mask["inode"]
    if not is_right:
        raise WrongWorkspace(f"{mask['path']} changed while the sandbox was starting")
    if kind != "pinned":
        _check_is_read_only(path)


def _check_is_read_only(path: str) -> None:
    if not os.statvfs(path).f_flag & os.ST_RDONLY:
        raise WrongWorkspace(f"{path} is not mounted read-only")


def _remove_marker(path: str) -> None:
    """Removes the host's marker file. The host then checks that it left the upper layer."""
    try:
        os.unlink(path)
    except PermissionError:
        mode = os.stat("/workspace").st_mode
        os.chmod("/workspace", 0o700)
        os.unlink(path)
        os.chmod("/workspace", mode)
