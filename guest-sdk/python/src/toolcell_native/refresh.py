"""Applies what others changed in the real workspace between the calls of a session."""

from __future__ import annotations

import fcntl
import os

from toolcell_native import messages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from toolcell_native.children import World


def serve(world: World, updates_fd: int, reply_fd: int, writable_fd: int | None = None) -> None:
    """Applies the host's updates, and replies with the first problem or None.

    `writable_fd` is a handle of the copied workspace without its masks.
    """
    os.chdir(world.workspace if writable_fd is None else writable_fd)
    updates = open(updates_fd, "rb")
    problem = None
    while update := messages.receive(updates)[0]:
        node = update["node"]
        chunks = messages.receive_chunks(updates) if node and node["kind"] == "file" else iter(())
        try:
            _update(update["path"], node, chunks)
        except OSError as error:
            problem = problem or f"{update['path']}: {error.strerror}"
        for _ in chunks:
            pass  # Unread chunks are skipped, since the next update comes after them.
    messages.send(reply_fd, problem)


def _update(path: str, node: dict[str, Any] | None, chunks: Iterator[bytes]) -> None:
    """Applies one update, and makes its folder writable meanwhile.

    That is needed because a copy without mounts marks read-only paths by their modes.
    """
    folder = os.path.dirname(path) or "."
    if node is None and not os.path.isdir(folder):
        return
    mode = os.stat(folder).st_mode
    if not mode & 0o200:
        os.chmod(folder, mode | 0o200)
    try:
        if node is None:
            _remove(path)
        else:
            _make(path, node, chunks)
    finally:
        if not mode & 0o200:
            os.chmod(folder, mode)


def _remove(path: str) -> None:
    try:
        if os.path.isdir(path) and not os.path.islink(path):
            os.rmdir(path)
        else:
            os.unlink(path)
    except FileNotFoundError:
        # An overlay may show the path as gone already, but it cannot drop a cached folder.
        if os.path.lexists(path):
            raise OSError(0, "the folder was removed") from None


def _is_open_for_writing(path: str) -> bool:
    """Tells whether a script may be writing the file, which must then be changed in place."""
    if os.path.islink(path) or not os.path.isfile(path) or not os.access(path, os.W_OK):
        return False
    with open(path, "rb") as file:
        try:
            # Linux refuses a read lease while any process has the file open for writing.
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return True
        except (OSError, AttributeError):
            # Without leases, only programs and files with several names are taken to be closed.
            found = os.stat(path)
            return found.st_nlink == 1 and not found.st_mode & 0o111
    return False


def _make(path: str, node: dict[str, Any], chunks: Iterator[bytes]) -> None:
    if node["kind"] == "link":
        _remove(path)
        os.symlink(node["target"], path)
        return
    if node["kind"] == "folder":
        if os.path.isdir(path):
            return
        os.mkdir(path)
    else:
        try:
            if not _is_open_for_writing(path):
                _remove(path)
        except OSError:
            # A mask is mounted on the file, so it can only be written in place.
            os.chmod(path, 0o600)
        with open(path, "wb") as file:
            file.writelines(chunks)
    os.chmod(path, node["mode"] & 0o777 | 0o400)
    os.utime(path, ns=(node["modified"], node["modified"]))
