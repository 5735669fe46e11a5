"""Turns a fork of the supervisor into a script, a command or a file server."""

from __future__ import annotations

import _signal
import os
import sys

from toolcell_native import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from toolcell_native.meter import Meter

FAILED_TO_START = 125
# Children in these roles work for the host, so they must run even after a limit is reached.
HOST_ROLES = ("files", "refresh")


class World:
    """The folders, environment and handles that the supervisor's children are given."""

    def __init__(
        self, folders: tuple[str, str, str], is_private: bool, rpc_fd: int | None, yaml_zip: bytes
    ) -> None:
        self.workspace, self.scratch, self.data = folders
        # Without a workspace of the user's, `workspace` and `data` are two names of one folder.
        self.is_private = is_private
        self.directory = self.data if is_private else self.workspace
        self.env: dict[str, str] = {}
        self.rpc_fd, self.yaml_zip = rpc_fd, yaml_zip
        # A handle of the copied workspace without its masks. Only the refresh process gets it.
        self.writable_fd: int | None = None

    def real_path(self, path: str) -> str:
        """Translates the script's three folders, which are others in an unconfined sandbox."""
        folders = {"/workspace": self.workspace, "/tmp": self.scratch, "/mnt/data": self.data}
        if f"{path}/".startswith(tuple(f"{real}/" for real in folders.values())):
            return path
        for name, real in folders.items():
            if f"{path}/".startswith(f"{name}/"):
                return real + path[len(name) :]
        return path

    def under_first_name(self, path: str) -> str:
        """Rewrites a path that uses the private folder's second name to use its first."""
        is_second = self.is_private and f"{path}/".startswith(f"{self.data}/")
        return self.workspace + path[len(self.data) :] if is_second else path


def become(role: str, fds: list[int], world: World, meter: Meter) -> NoReturn:
    code = FAILED_TO_START
    try:
        _signal.set_wakeup_fd(-1)
        _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        os.setsid()
        if role not in HOST_ROLES:
            meter.subject()
        processes.keep_only(fds)
        if role not in HOST_ROLES:
            _become_ordinary()
        __import__(f"toolcell_native.{role}", fromlist=["serve"]).serve(world, *fds)
        code = 0
    finally:
        os._exit(code)


def _become_ordinary() -> None:
    """Makes the process dumpable again, and the first to be killed when memory runs out.

    It no longer holds any descriptor of the supervisor's.
    """
    if linux := sys.modules.get("toolcell_native.linux"):
        linux.prctl(linux.PR_SET_DUMPABLE, 1)
    try:
        with open("/proc/self/oom_score_adj", "wb", buffering=0) as file:
            file.write(b"1000")
    except OSError:
        return  # The file is read-only only where the supervisor is outside the cgroup anyway.
