"""Serves a workspace that is used in place, on a machine that the host cannot see.

The rules live on the host. The host is told what the workspace holds, and answers with the masks.
Later it is told of each new name before any output that the script could have made from that file.
"""

from __future__ import annotations

import errno
import os
import stat
import sys

from toolcell_native import listing, messages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any, BinaryIO

_MODIFY, _MOVED_TO, _CREATE, _OVERFLOW, _IGNORED = 0x2, 0x80, 0x100, 0x4000, 0x8000
_ONLY_FOLDER, _NO_FOLLOW = 0x1000000, 0x2000000
_EVENT_BYTES = 16
# This must match the host's limit. The host shows a larger file as empty.
_MAX_GIT_FILE_BYTES = 64 << 20
# A report must fit in one frame, even if each byte is escaped.
_MAX_TEXT_BYTES = 64 << 10
_GIT_NAMES = ("config", ".gitconfig", "FETCH_HEAD", "HEAD")


class Watch:
    """Watches each folder from before it is listed, and each file of git's before it is read."""

    def __init__(self, root: str) -> None:
        from toolcell_native import linux

        self._linux = linux
        self.root = root
        self.fd = linux.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC, doing=f"watch {root}")
        self._paths: dict[int, str] = {}
        self._git_files: set[str] = set()

    def add_folder(self, folder: str) -> None:
        """Watches a folder, whose path is empty or ends with a slash."""
        self._add(folder, _CREATE | _MOVED_TO | _ONLY_FOLDER | _NO_FOLLOW)

    def add_git_file(self, path: str) -> None:
        self._git_files.add(path)
        self._add(path, _MODIFY | _NO_FOLLOW)

    def _add(self, path: str, events: int) -> None:
        place = f"{self.root}/{path}".rstrip("/")
        try:
            self._paths[self._linux.call("inotify_add_watch", self.fd, place, events)] = path
        except OSError:
            if self._linux.last_errno() not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES):
                # This is not an OSError, which `survey` would take for an unreadable folder.
                raise RuntimeError(f"{place} cannot be watched for credential files") from None

    def appearances(self) -> Iterator[dict[str, Any]]:
        """Yields a report of each change that happened before the call."""
        for watch, flags, name in self._events():
            if flags & _OVERFLOW:
                raise RuntimeError("the workspace changed too fast to be watched")
            if flags & _IGNORED or watch not in self._paths:
                continue
            pending = [self._paths[watch] + name]
            for path in pending:
                appearance = self._describe(path, is_new=bool(name))
                yield appearance
                if appearance["node"] and appearance["node"]["kind"] == "folder":
                    self.add_folder(f"{path}/")
                    pending += [f"{path}/{child}" for child in _names(f"{self.root}/{path}")]

    def _events(self) -> Iterator[tuple[int, int, str]]:
        while True:
            try:
                queue = os.read(self.fd, 1 << 16)
            except BlockingIOError:
                return
            start = 0
            while start < len(queue):
                watch, flags, _, length = (
                    int.from_bytes(queue[at : at + 4], sys.byteorder)
                    for at in range(start, start + _EVENT_BYTES, 4)
                )
                start += _EVENT_BYTES + length
                yield watch, flags, os.fsdecode(queue[start - length : start].rstrip(b"\0"))

    def _describe(self, path: str, is_new: bool) -> dict[str, Any]:
        appearance = {"path": path, "is_new": is_new, "node": None, "links": 0, "text": ""}
        try:
            found = os.lstat(f"{self.root}/{path}")
            appearance.update(node=listing.describe(found), links=found.st_nlink)
            is_gits = path in self._git_files or os.path.basename(path).startswith(_GIT_NAMES)
            if is_gits and stat.S_ISREG(found.st_mode):
                self.add_git_file(path)
                start = max(0, found.st_size - _MAX_TEXT_BYTES)
                text = _read(f"{self.root}/{path}", start, _MAX_TEXT_BYTES)
                appearance["text"] = text.decode(errors="replace")
        except OSError:
            pass  # The path has gone again, so the host checks only its name.
        return appearance


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _read(path: str, start: int, size: int) -> bytes:
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        return os.pread(fd, min(size, os.fstat(fd).st_size), start)
    finally:
        os.close(fd)


def _read_git_file(root: str, named: str, watch: Watch | None) -> tuple[str, bytes] | None:
    place = os.path.realpath(os.path.join(root, os.path.expanduser(named)))
    if not place.startswith(f"{root}/") or not os.path.isfile(place):
        return None
    path = place[len(root) + 1 :]
    if watch:
        watch.add_git_file(path)
    try:
        return path, _read(place, 0, _MAX_GIT_FILE_BYTES + 1)
    except OSError:
        return None


def ask_for_masks(setup: dict[str, Any], stream: BinaryIO, cache: str) -> Watch | None:
    """Gets the masks from the host, adds them to `setup`, and returns the workspace's watch.

    An unconfined script has no masks to get round, so it gets no watch.
    """
    root = setup["source"] = os.path.realpath(os.path.expanduser(setup["source"]))
    if setup["writable"] and cache and f"{os.path.realpath(cache)}/".startswith(f"{root}/"):
        raise OSError(f"{root} holds toolcell's cache, so it cannot be a writable workspace")
    is_confined = setup["isolation"] != "none" and sys.platform == "linux"
    watch = Watch(root) if is_confined else None
    messages.send_to_host({"Found": listing.survey(root, watch.add_folder if watch else None)})
    while True:
        request, contents = messages.receive(stream)
        if "masks" in request:
            setup.update(masks=request["masks"], contents=contents)
            return watch
        files = [_read_git_file(root, named, watch) for named in request["read"]]
        sizes = [file and (file[0], len(file[1])) for file in files]
        messages.send_to_host(sizes, b"".join(file[1] for file in files if file))
