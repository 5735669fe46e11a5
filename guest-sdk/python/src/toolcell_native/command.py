"""Runs one shell command, and stays its ancestor so that all that it starts can be killed."""

from __future__ import annotations

import _signal
import os

from toolcell_native import messages, processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from toolcell_native.children import World

_STATE = ("directory", "exports")
_STATE_FD = 9
# Linux takes 128 KiB in one argument.
_MAX_WORD_BYTES = 120_000
_CANNOT_EXECUTE = 126
# $1 restores the exported variables, and the other arguments are the pieces of the command. The
# wrapper is one line, so that line numbers in the shell's messages are the command's own.
_SAVE = 'pwd; printf "\\0"; unset PWD OLDPWD SHLVL _; export -p'
_WRAPPER = (
    f'eval "$1"; shift; ({_SAVE}; printf "\\0") >&{_STATE_FD}; '
    f"trap '{{ set +eux; {_SAVE}; }} >&{_STATE_FD} 2>/dev/null' EXIT; "
    'IFS=; set -- "$*"; unset IFS; eval "set --; $1"'
)


def serve(world: World, job_fd: int, stdin_fd: int, events_fd: int, output_fd: int) -> None:
    job = messages.receive(open(job_fd, "rb"))[0]
    processes.adopt_orphans()
    for number, fd in enumerate((stdin_fd, output_fd, output_fd)):
        os.dup2(fd, number)
    state_fd = _unnamed_file(world.scratch)
    shell = os.fork()
    if not shell:
        _become_shell(world, job, state_fd)
    os.close(0)
    code = os.waitstatus_to_exitcode(os.waitpid(shell, 0)[1])
    saved = os.pread(state_fd, 3 * _MAX_WORD_BYTES, 0)
    if len(saved.rpartition(b"\0")[2]) >= _MAX_WORD_BYTES:
        os.write(2, b"\n[the exported variables are too large to keep for the next command]\n")
        saved = b""
    exit_code = 128 - code if code < 0 else code
    messages.send(events_fd, {"exit_code": exit_code, "changed": _changes(job, saved)})
    os.close(events_fd)
    while True:
        try:
            os.wait()
        except ChildProcessError:
            return


def _changes(job: dict[str, Any], saved: bytes) -> dict[str, str]:
    """Returns only the state that changed, so that a command does not undo a concurrent one's."""
    # Latin-1 carries any bytes through JSON.
    parts = saved.decode("latin-1").split("\0")
    if len(parts) != 4:
        return {}
    first_directory, first_exports, directory, exports = parts
    changed = {} if exports == first_exports else {"exports": exports}
    if directory != first_directory and not job["workdir"]:
        changed["directory"] = directory.removesuffix("\n")
    return changed


def _unnamed_file(folder: str) -> int:
    path = f"{folder}/.toolcell-{os.urandom(8).hex()}"
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    os.unlink(path)
    return fd


def _become_shell(world: World, job: dict[str, Any], state_fd: int) -> NoReturn:
    try:
        os.dup2(state_fd, _STATE_FD)
        os.set_inheritable(_STATE_FD, True)
        for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
            _signal.signal(ignored_by_python, _signal.SIG_DFL)
        directory, exports = ((job["state"][key] or "").encode("latin-1") for key in _STATE)
        # If that folder has been removed, the command starts in the workspace.
        if os.path.isdir(directory):
            os.chdir(directory)
        if workdir := job["workdir"]:
            os.chdir(world.real_path(workdir))
        command = job["command"].encode()
        pieces = [
            command[at : at + _MAX_WORD_BYTES] for at in range(0, len(command), _MAX_WORD_BYTES)
        ]
        shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
        name = os.path.basename(shell)
        os.execve(
            shell, [name, "-c", _WRAPPER, name, exports, *pieces], {} if exports else world.env
        )
    except (OSError, ValueError) as error:
        os.write(2, f"cannot run the command: {error}\n".encode(errors="replace"))
    finally:
        os._exit(_CANNOT_EXECUTE)
