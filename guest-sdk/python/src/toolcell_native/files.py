"""Serves the file tools' basic operations. Their logic and their rules are on the host."""

from __future__ import annotations

import errno
import os
import stat

from toolcell_native import listing, messages
from toolcell_native.change_watch import ChangeWatch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO

    from toolcell_native.children import World


class _Failure(Exception):
    """A failed operation. Its argument is sent as the `Failure` of the host's files.rs."""


class _Server:
    def __init__(self, world: World, watch: ChangeWatch) -> None:
        self._world, self._watch = world, watch
        self._roots = {
            "/workspace": world.workspace,
            "/tmp": world.scratch,
            "/mnt/data": world.data,
        }
        self.received = b""
        self.to_send: list[bytes] = []

    def _resolve(self, path: str, follow: bool = True) -> tuple[str, str]:
        """Returns where a path really leads, and the script's name for that place."""
        path = os.path.join(self._world.workspace, self._world.real_path(path))
        path = self._world.under_first_name(path)
        folder, name = os.path.split(path)
        is_whole = follow or name in ("", ".", "..")
        real = os.path.realpath(path) if is_whole else f"{os.path.realpath(folder)}/{name}"
        real = self._world.under_first_name(real)
        named = self._world.under_first_name(os.path.normpath(path))
        for root in (f"{self._world.workspace}/", f"{self._world.data}/"):
            if f"{named}/".startswith(root) and not f"{real}/".startswith(root):
                raise _Failure("link_leads_out")
        for shown, root in self._roots.items():
            if f"{real}/".startswith(f"{root}/"):
                return real, shown + real[len(root) :]
        raise _Failure("outside")

    def resolve(self, path: str, follow: bool) -> dict[str, Any]:
        real, shown = self._resolve(path, follow)
        try:
            return {"path": shown, "node": listing.describe(os.lstat(real))}
        except (FileNotFoundError, PermissionError):
            return {"path": shown, "node": None}

    def list(self, path: str) -> tuple[str, dict[str, Any]]:
        real, shown = self._resolve(path)
        return shown, _attempt(_entries, real)

    def survey(self) -> dict[str, Any]:
        return listing.survey(self._world.workspace)

    def survey_if_changed(self) -> dict[str, Any] | None:
        return self._watch.survey_if_changed()

    def read(self, paths: tuple[str, ...], max_bytes: int) -> tuple[Any, ...]:
        return tuple(_attempt(self._read_one, path, max_bytes) for path in paths)

    def _read_one(self, path: str, max_bytes: int) -> dict[str, Any]:
        real, shown = self._resolve(path)
        return {"path": shown, "size": _attempt(self._append_content, real, max_bytes)}

    def _append_content(self, real: str, max_bytes: int) -> int:
        with _open_regular(real) as file:
            size = os.fstat(file.fileno()).st_size
            if size > max_bytes:
                raise _Failure({"too_large": size})
            self.to_send.append(file.read(size))
        return len(self.to_send[-1])

    def read_range(self, path: str, offset: int, length: int) -> None:
        with _open_regular(self._resolve(path)[0]) as file:
            file.seek(offset)
            self.to_send.append(file.read(length))

    def write(self, path: str) -> bool:
        real = self._resolve(path)[0]
        made_folder = _make_parents(real)
        # A draft is written beside the file and renamed, so a failure leaves the old content whole.
        draft = f"{os.path.dirname(real)}/.toolcell-{os.urandom(8).hex()}"
        try:
            with open(draft, "xb") as file:
                if os.path.exists(real):
                    os.close(os.open(real, os.O_WRONLY | os.O_NONBLOCK))
                    os.chmod(file.fileno(), os.stat(real).st_mode & 0o777)
                file.write(self.received)
            os.rename(draft, real)
        finally:
            if os.path.exists(draft):
                os.unlink(draft)
        return made_folder

    def write_many(self, files: tuple[tuple[str, int], ...]) -> None:
        rest = memoryview(self.received)
        for path, size in files:
            real = self._world.real_path(path)
            _make_parents(real)
            with open(real, "xb") as file:
                file.write(rest[:size])
            rest = rest[size:]

    def remove(self, path: str) -> None:
        os.unlink(self._resolve(path, follow=False)[0])

    def rename(self, path: str, to: str) -> None:
        target = self._resolve(to, follow=False)[0]
        _make_parents(target)
        os.rename(self._resolve(path, follow=False)[0], target)


def _open_regular(path: str) -> BinaryIO:
    # The file is opened without blocking, since it may be a pipe.
    file = open(path, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK))
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise _Failure("special")
    return file


def _entries(folder: str) -> dict[str, Any]:
    return {
        entry.name: listing.describe(entry.stat(follow_symlinks=False))
        for entry in os.scandir(folder)
    }


def _make_parents(path: str) -> bool:
    is_missing = not os.path.isdir(os.path.dirname(path))
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return is_missing


def _attempt(operation: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
    try:
        return {"Ok": operation(*args, **kwargs)}
    except _Failure as failure:
        return {"Err": failure.args[0]}
    except OSError as error:
        # Errors are sent by name, since their numbers differ between systems.
        known = {errno.ENOENT: "not_found", errno.ENOSPC: "disk_full"}
        return {"Err": known.get(error.errno or 0, {"other": error.strerror or str(error)})}
    except ValueError as error:
        return {"Err": {"other": str(error)}}


def serve(world: World, requests_fd: int, replies_fd: int) -> None:
    requests = open(requests_fd, "rb")
    watch = ChangeWatch(world.workspace)
    while True:
        server = _Server(world, watch)
        request, server.received = messages.receive(requests)
        reply = _attempt(getattr(server, request.pop("operation")), **request)
        messages.send(replies_fd, reply, b"".join(server.to_send))
