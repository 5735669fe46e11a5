"""Finds, measures and kills processes."""

from __future__ import annotations

import _signal
import os


class Process:
    def __init__(self, pid: int, status: bytes) -> None:
        # The process's name comes first, and may contain spaces and parentheses.
        fields = status.rpartition(b")")[2].split()
        self.pid, self.parent, self.threads = pid, int(fields[1]), int(fields[17])
        self.is_running = fields[0] != b"Z" or self.threads > 1
        self.cpu_seconds = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
        self.resident_bytes = int(fields[21]) * os.sysconf("SC_PAGE_SIZE")

    def nanoseconds_waited(self) -> int:
        """Returns how long the process has been ready to run, and had no processor."""
        fields = _read(f"/proc/{self.pid}/schedstat").split()
        return int(fields[1]) if fields else 0

    def own_bytes(self) -> int:
        """Measures memory with shared pages divided among their users, which is slower than RSS."""
        fields = _read(f"/proc/{self.pid}/smaps_rollup").split()
        return (
            int(fields[fields.index(b"Pss:") + 1]) << 10
            if b"Pss:" in fields
            else self.resident_bytes
        )


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(4096)
    except OSError:
        return b""


def descendants(root: int) -> list[Process]:
    children: dict[int, list[Process]] = {}
    for name in os.listdir("/proc") if os.path.isdir("/proc") else []:
        if name.isdigit() and (status := _read(f"/proc/{name}/stat")):
            process = Process(int(name), status)
            children.setdefault(process.parent, []).append(process)
    found = children.pop(root, [])
    for process in found:
        found += children.pop(process.pid, [])
    return found


def kill(pid: int) -> None:
    try:
        os.kill(pid, _signal.SIGKILL)
    except OSError:
        return


def kill_descendants(root: int) -> None:
    """Kills every descendant of `root`, which must be a process that adopts orphans.

    The number of rounds is bounded in case a process cannot be signalled.
    """
    for _ in range(1000):
        running = [process for process in descendants(root) if process.is_running]
        if not running:
            return
        for process in running:
            kill(process.pid)


def adopt_orphans() -> None:
    try:
        from toolcell_native import linux
    except ImportError:
        return  # Only an unconfined run gets here, and it can then kill only by process group.
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)


def keep_only(kept: list[int]) -> None:
    """Closes every other descriptor, and leaves /dev/null as the standard streams."""
    for fd in map(int, os.listdir("/dev/fd")):
        if fd not in kept:
            try:
                os.close(fd)
            except OSError:
                continue  # This was the descriptor of the listing itself, which is closed.
    for _ in range(3):
        os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
