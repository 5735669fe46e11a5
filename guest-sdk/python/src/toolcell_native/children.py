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
        self, workspace: str, scratch: str, env: dict[str, str], rpc_fd: int | None, yaml_zip: bytes
    ) -> None:
        self.workspace, self.scratch, self.env = workspace, scratch, env
        self.rpc_fd, self.yaml_zip = rpc_fd, yaml_zip
        # A handle of the copied workspace without its masks. Only the refresh process gets it.
        self.writable_fd: int | None = None

    def real_path(self, path: str) -> str:
        """Translates /workspace and /tmp, which are other folders in an unconfined sandbox."""
        for name, real in (("/workspace", self.workspace), ("/tmp", self.scratch)):
            if f"{path}/".startswith((f"{self.workspace}/", f"{self.scratch}/")):
                break
            if f"{path}/".startswith(f"{name}/"):
                return real + path[len(name) :]
        return path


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
