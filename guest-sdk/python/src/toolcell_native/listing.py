"""Describes files for the host, which holds the rules about them."""

from __future__ import annotations

import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# This must match MAX_ENTRIES in the host's workspace/scan.rs.
_MAX_ENTRIES = 500_000
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


def describe(found: os.stat_result) -> dict[str, Any]:
    return {
        "kind": _KINDS.get(stat.S_IFMT(found.st_mode), "special"),
        "size": found.st_size,
        "mode": found.st_mode & 0o7777,
        "inode": found.st_ino,
        "modified": min(max(found.st_mtime_ns, 0), 2**63),
        "changed": found.st_ctime_ns,
    }


def survey(
    root: str, before_listing: Callable[[str], None] | None = None
) -> dict[str, dict[str, Any]]:
    """Lists everything below `root`.

    What cannot be described is marked "unreadable", and is never left out.
    """
    found: dict[str, dict[str, Any]] = {}
    folders = [""]
    for folder in folders:
        if before_listing:
            before_listing(folder)
        try:
            for entry in os.scandir(f"{root}/{folder}"):
                path = folder + entry.name
                node = found[path] = describe(entry.stat(follow_symlinks=False))
                if entry.name.encode(errors="replace") != os.fsencode(entry.name):
                    node["kind"] = "unreadable"
                elif node["kind"] == "link":
                    node["target"] = os.readlink(entry.path)
                elif node["kind"] == "folder":
                    folders.append(f"{path}/")
        except OSError:
            if not folder:
                raise
            found[folder[:-1]]["kind"] = "unreadable"
        if len(found) > _MAX_ENTRIES:
            raise OSError(f"the workspace has more than {_MAX_ENTRIES:,} files")
    return found
