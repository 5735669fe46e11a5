"""Uses cgroups of version 1 or 2: a container's own, or new ones where we may make them."""

from __future__ import annotations

import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ROOT = "/sys/fs/cgroup"
_V1_CONTROLLERS = ("memory", "pids", "cpuacct")
# Each row has a counter's name, its file, the key in that file, and the divisor for its unit.
_COUNTERS = [
    ("cpu_seconds", "cpu.stat", b"usage_usec", 1e6),
    ("cpu_seconds", "cpuacct.usage", None, 1e9),
    ("peak_bytes", "memory.peak", None, 1),
    ("peak_bytes", "memory.max_usage_in_bytes", None, 1),
    ("memory_kills", "memory.events", b"oom_kill", 1),
    ("memory_kills", "memory.oom_control", b"oom_kill", 1),
    ("forks_refused", "pids.events", b"max", 1),
]


class Groups:
    """A sandbox's cgroups.

    Their files are held open, since the confined supervisor has no path to them.
    """

    def __init__(self) -> None:
        self.enforced: set[str] = set()
        self._created: list[str] = []
        self._member_fds: list[int] = []
        self._counters: dict[str, tuple[int, bytes | None, float]] = {}

    def watch(self, folder: str) -> None:
        for name, file, key, scale in _COUNTERS:
            if os.path.exists(f"{folder}/{file}"):
                self._counters[name] = (os.open(f"{folder}/{file}", os.O_RDONLY), key, scale)
                if self.read(name) is None:
                    os.close(self._counters.pop(name)[0])

    def read(self, name: str) -> float | None:
        if name not in self._counters:
            return None
        fd, key, scale = self._counters[name]
        fields = os.pread(fd, 4096, 0).split()
        if key is None:
            return int(fields[0]) / scale
        return int(fields[fields.index(key) + 1]) / scale if key in fields else None

    def add(self, parent: str, members_file: str, limits: dict[str, Any]) -> None:
        folder = f"{parent}/toolcell-{os.urandom(8).hex()}"
        os.mkdir(folder)
        self._created.append(folder)
        memory = limits["memory_bytes"]
        enforced = set()
        for limit, file, value in [
            ("memory", "memory.max", memory),
            ("memory", "memory.swap.max", 0),
            ("memory", "memory.limit_in_bytes", memory),
            ("memory", "memory.memsw.limit_in_bytes", memory),
            ("processes", "pids.max", min(limits["processes"], 1 << 22)),
        ]:
            if os.path.exists(f"{folder}/{file}"):
                with open(f"{folder}/{file}", "wb", buffering=0) as setting:
                    setting.write(b"%d" % value)
                enforced.add(limit)
        self._member_fds.append(os.open(f"{folder}/{members_file}", os.O_WRONLY))
        self.enforced |= enforced
        self.watch(folder)

    def join(self) -> None:
        for fd in self._member_fds:
            os.write(fd, b"0")

    def remove(self) -> None:
        for folder in self._created:
            # A group stays busy for a moment after its last process is reaped.
            for _ in range(200):
                try:
                    os.rmdir(folder)
                    break
                except OSError:
                    time.sleep(0.01)


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return file.read().decode().strip()
    except OSError:
        return ""


def create(limits: dict[str, Any]) -> Groups:
    groups = Groups()
    for line in _read("/proc/self/cgroup").splitlines():
        _, controllers, own = line.split(":", 2)
        # Moving one thread, as `tasks` does, spares a wait of many milliseconds.
        places = [
            (f"{_ROOT}/{name}{own}", "tasks")
            for name in _V1_CONTROLLERS
            if name in controllers.split(",")
        ]
        # In version 2 a group with processes cannot have limited children, so ours is a sibling.
        parent = _ROOT + os.path.dirname(own)
        delegated = [] if controllers else _read(f"{parent}/cgroup.subtree_control").split()
        if "memory" in delegated and os.access(f"{parent}/cgroup.procs", os.W_OK):
            places = [(parent, "cgroup.procs")]
        for folder, members_file in places[:1]:
            try:
                groups.add(folder, members_file, limits)
            except OSError:
                continue  # We may not use this group. The meter then uses rlimits, and says so.
    return groups


def of_container(limits: dict[str, Any]) -> Groups:
    """Reads a container's cgroups. A limit counts as enforced only if the kernel shows it.

    An engine may accept a limit and not apply it.
    """
    groups = Groups()
    if not limits["container_memory_bytes"]:
        return groups
    for folder in (_ROOT, *(f"{_ROOT}/{name}" for name in _V1_CONTROLLERS)):
        groups.watch(folder)
        for limit, file, maximum in [
            ("memory", "memory.max", limits["container_memory_bytes"]),
            ("memory", "memory.limit_in_bytes", limits["container_memory_bytes"]),
            ("processes", "pids.max", limits["container_processes"]),
        ]:
            value = _read(f"{folder}/{file}")
            if value.isdigit() and int(value) <= maximum:
                groups.enforced.add(limit)
    return groups
