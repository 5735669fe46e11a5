"""Finds out whether this kernel can confine a script, where the machine itself is a sandbox.

A process cannot leave a namespace that it has entered, so the trial is made in a throwaway one.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SUCCESS = b"."


def why_unconfinable(setup: dict[str, Any]) -> str | None:
    """Returns the step of the confinement that fails here, or None if all of them work."""
    ours, theirs = os.pipe()
    child = os.fork()
    if not child:
        try:
            _confine(setup)
            os.write(theirs, _SUCCESS)
        except (OSError, ImportError) as problem:
            os.write(theirs, str(problem).encode(errors="replace"))
        finally:
            os._exit(0)
    os.close(theirs)
    os.waitpid(child, 0)
    with open(ours, "rb") as pipe:
        outcome = pipe.read()
    return None if outcome == _SUCCESS else outcome.decode() or "the attempt was killed"


def _confine(setup: dict[str, Any]) -> None:
    from toolcell_native import jail, linux, seccomp

    jail.enter_user_namespace()
    if first_process := os.fork():
        os.waitpid(first_process, 0)
        os._exit(0)
    jail.build(setup)
    jail.writable_view()
    jail.seal({**setup, "masks": []})
    linux.drop_privileges()
    seccomp.install(allow_unix_sockets=True, allow_internet_sockets=True, allow_shared_memory=True)


def link_data_folder(data: str) -> None:
    """Makes /mnt/data lead to the run's folder, which is safe on a machine that serves one run."""
    try:
        os.makedirs("/mnt", exist_ok=True)
        os.symlink(data, "/mnt/data")
    except OSError:
        pass  # The script still finds the folder in TOOLCELL_DATA.
