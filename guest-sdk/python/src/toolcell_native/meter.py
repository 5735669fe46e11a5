"""Holds the sandbox to its limits and measures it, from outside the script's processes."""

from __future__ import annotations

import _thread
import os
import resource
import sys

from toolcell_native import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from toolcell_native.cgroups import Groups

# The supervisor, its file server and the threads of a launcher count against RLIMIT_NPROC too.
_OWN_PROCESSES = 16
# RLIMIT_DATA counts each thread's whole stack, used or not.
_THREAD_STACK_BYTES = 2 << 20
_FREE_NAMES, _BYTES_PER_NAME = 64, 4096


class Meter:
    def __init__(
        self,
        limits: dict[str, Any],
        groups: Groups,
        disks: list[str],
        is_isolated: bool,
        has_own_user: bool,
    ) -> None:
        self._limits, self._groups, self._is_isolated = limits, groups, is_isolated
        self._disks = list({os.stat(path).st_dev: path for path in disks}.values())
        self._disk_at_start, self._names_at_start = self._disk_used(), self._names_used()
        self._cpu_seconds = self._cpu_at_begin = 0.0
        self._peak_bytes = 0
        self._counts_cpu = groups.read("cpu_seconds") is not None
        # Root is exempt, and outside a user namespace all of the user's processes would count.
        self._has_process_rlimit = (
            is_isolated
            and os.geteuid() != 0
            and (has_own_user or not limits["container_memory_bytes"])
        )

    def methods(self) -> dict[str, tuple[str, str]]:
        """Returns how strictly each limit is enforced, and by which mechanism."""
        unwatched = ("not_enforced", "needs Linux")
        methods = {
            "cpu": ("per_process", "RLIMIT_CPU"),
            "memory": unwatched,
            "processes": unwatched,
        }
        if sys.platform == "linux":
            methods["memory"] = ("per_process", "RLIMIT_DATA, and the total is sampled")
            methods["processes"] = ("sampled", "counted by the supervisor")
        if self._is_isolated:
            methods["cpu"] = ("per_process", "each process's time, watched by the supervisor")
            if self._has_process_rlimit:
                methods["processes"] = ("enforced", "RLIMIT_NPROC, for a user of its own")
            if self._counts_cpu:
                methods["cpu"] = ("enforced", "cgroup accounting, watched by the supervisor")
            if self._disks:
                methods["disk"] = ("enforced", "the size of a tmpfs")
        # An unconfined script could leave its cgroup.
        for limit in self._groups.enforced if self._is_isolated else ():
            methods[limit] = ("enforced", "cgroup")
        return methods

    def subject(self) -> None:
        """Puts the calling process, and all that it starts, under the limits."""
        self._groups.join()
        _lower(resource.RLIMIT_CORE, 0)
        if not self._is_isolated:
            _lower(resource.RLIMIT_CPU, int(self._limits["cpu_seconds"]) + 2)
        if sys.platform == "linux" and not (
            self._is_isolated and "memory" in self._groups.enforced
        ):
            _lower(resource.RLIMIT_DATA, self._limits["memory_bytes"])
            _thread.stack_size(_THREAD_STACK_BYTES)
        if self._has_process_rlimit and "processes" not in self._groups.enforced:
            # The kernel allows one more than the limit, so that the supervisor can see it exceeded.
            _lower(resource.RLIMIT_NPROC, self._limits["processes"] + _OWN_PROCESSES + 1)

    def begin(self) -> None:
        """Starts a new execution, which gets the whole allowance of CPU time."""
        self.exceeded([])
        self._cpu_at_begin = self._cpu_seconds

    def exceeded(self, exempt: list[int]) -> str | None:
        """Measures all processes but the `exempt` ones, and returns a limit that was exceeded."""
        groups, limits = self._groups, self._limits
        is_all_counted = self._counts_cpu and len(groups.enforced) == 2
        running = [] if is_all_counted else processes.descendants(os.getpid())
        running = [process for process in running if process.pid not in exempt]
        reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu = groups.read("cpu_seconds")
        if cpu is None:
            cpu = reaped.ru_utime + reaped.ru_stime + sum(child.cpu_seconds for child in running)
        self._cpu_seconds = max(self._cpu_seconds, cpu)

        memory = sum(process.resident_bytes for process in running)
        if memory > limits["memory_bytes"]:
            memory = sum(process.own_bytes() for process in running)
        largest = reaped.ru_maxrss << (0 if sys.platform == "darwin" else 10)
        self._peak_bytes = int(groups.read("peak_bytes") or max(self._peak_bytes, memory, largest))

        if groups.read("memory_kills") or memory > limits["memory_bytes"]:
            return "memory"
        threads = sum(process.threads for process in running)
        if groups.read("forks_refused") or threads > limits["processes"]:
            return "processes"
        if self._cpu_seconds - self._cpu_at_begin > limits["cpu_seconds"]:
            return "cpu"
        return "disk" if self._is_disk_full() else None

    def usage(self) -> dict[str, float]:
        cpu_seconds = self._cpu_seconds - self._cpu_at_begin
        return {"cpu_seconds": cpu_seconds, "peak_memory_bytes": self._peak_bytes}

    def _disk_used(self) -> int:
        return sum((fs.f_blocks - fs.f_bfree) * fs.f_frsize for fs in map(os.statvfs, self._disks))

    def _names_used(self) -> int:
        return sum(fs.f_files - fs.f_ffree for fs in map(os.statvfs, self._disks))

    def _is_disk_full(self) -> bool:
        if any(not fs.f_bfree or not fs.f_ffree for fs in map(os.statvfs, self._disks)):
            return True
        # A pod's tmpfs has no limit on the number of files, so each is counted as a page here.
        names = self._names_used() - self._names_at_start - _FREE_NAMES
        added = max(self._disk_used() - self._disk_at_start, names * _BYTES_PER_NAME)
        return bool(added > self._limits["disk_bytes"])


def _lower(which: int, value: int) -> None:
    hard = resource.getrlimit(which)[1]
    value = min(value, sys.maxsize if hard == resource.RLIM_INFINITY else hard)
    resource.setrlimit(which, (value, value))
