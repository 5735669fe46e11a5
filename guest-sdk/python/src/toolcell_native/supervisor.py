"""The sandbox's first process. It starts, watches and kills the others, and runs no script."""

from __future__ import annotations

import _signal
import _socket
import os
import sys
import time

from toolcell_native import children, processes
from toolcell_native.channels import Channels

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from toolcell_native.meter import Meter
    from toolcell_native.remote import Watch

_TICK_SECONDS = 0.05
# The host sends a heartbeat every five seconds.
_SILENCE_SECONDS = 30
# A container's CPU time includes the supervisor's own, which stays well below this share.
_WORK_SECONDS, _WORK_SHARE = 0.5, 0.1


def _has_entries(folder: str) -> bool:
    try:
        return bool(os.listdir(folder))
    except OSError:
        return True


class Supervisor:
    def __init__(self, world: children.World, meter: Meter, watch: Watch | None) -> None:
        self._world, self._meter = world, meter
        self._watch = watch
        self._channels = Channels(self._handle_order, self._report_appearances)
        # This maps each child's process id to the host's number for that child, and its role.
        self._children: dict[int, tuple[int, str]] = {}
        self._to_script: _socket.socket | None = None
        self._limit: str | None = None
        self._is_watching = False
        self._last_heard = self._work_checked = time.monotonic()
        self._cpu_at_work_check = 0.0
        # How long each process has waited for a processor. This is None unless the host asks.
        self._waits: dict[int, int] | None = None

    def run(self) -> None:
        wakeups, waker = os.pipe()
        for fd in (wakeups, waker):
            os.set_blocking(fd, False)
        _signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        _signal.signal(_signal.SIGCHLD, lambda *_: None)
        next_check = 0.0
        sources = [wakeups, self._watch.fd] if self._watch else [wakeups]
        try:
            while (now := time.monotonic()) < self._last_heard + _SILENCE_SECONDS:
                if self._is_watching and now >= next_check:
                    self._check_limits()
                    self._report_work(now)
                    self._report_waits()
                    next_check = time.monotonic() + _TICK_SECONDS
                self._channels.exchange(sources, _TICK_SECONDS if self._is_watching else 5)
                self._report_appearances()
                try:
                    os.read(wakeups, 4096)
                except BlockingIOError:
                    continue
                self._reap(os.WNOHANG)
        except EOFError:
            pass
        finally:
            self._kill_all()

    def _report_work(self, now: float) -> None:
        """Tells the host when the script is using the CPU.

        The host pauses the time limit while it asks a person, unless the script keeps working.
        """
        if now < self._work_checked + _WORK_SECONDS:
            return
        cpu_seconds = self._meter.usage()["cpu_seconds"]
        if cpu_seconds - self._cpu_at_work_check > _WORK_SHARE * (now - self._work_checked):
            self._channels.report("Worked")
        self._work_checked, self._cpu_at_work_check = now, cpu_seconds

    def _report_waits(self) -> None:
        """Tells the host how much longer the script has waited for a processor than last time."""
        if self._waits is None:
            return
        before = self._waits
        self._waits = {
            process.pid: process.nanoseconds_waited()
            for process in processes.descendants(os.getpid())
        }
        added = max([0, *(waited - before.get(pid, 0) for pid, waited in self._waits.items())])
        if added:
            self._channels.report({"Waited": added})

    def _report_appearances(self) -> None:
        for appearance in self._watch.appearances() if self._watch else ():
            self._channels.report({"Appeared": appearance})

    def _handle_order(self, order: dict[str, Any]) -> None:
        self._last_heard = time.monotonic()
        getattr(self, f"_on_{order.pop('order')}")(**order)

    def _on_heartbeat(self) -> None:
        pass

    def _on_taken(self, channel: int, bytes: int) -> None:
        self._channels.acknowledge(channel, bytes)

    def _on_finish(self, channel: int) -> None:
        self._channels.finish(channel)

    def _on_begin(self, reports_waits: bool) -> None:
        self._waits = {} if reports_waits else None
        self._meter.begin()
        self._is_watching = True

    def _on_spawn(self, child: int, role: str, inputs: list[int], outputs: list[int]) -> None:
        fds = self._pipes(inputs, outputs)
        if role == "script":
            self._to_script, theirs = _socket.socketpair()
            fds.insert(0, theirs.detach())
            fds += [] if self._world.rpc_fd is None else [self._world.rpc_fd]
        if role == "refresh" and self._world.writable_fd is not None:
            fds.append(os.dup(self._world.writable_fd))
        try:
            if self._limit and role != "files":
                raise OSError("a limit was reached")
            pid = os.fork()
        except OSError:
            self._channels.report({"Exited": [child, children.FAILED_TO_START]})
        else:
            if not pid:
                if self._to_script:
                    self._to_script.close()
                children.become(role, fds, self._world, self._meter)
            self._children[pid] = (child, role)
        for fd in fds:
            os.close(fd)

    def _on_connect(self, inputs: list[int], outputs: list[int]) -> None:
        """Gives the script new standard streams, for its next program."""
        fds = self._pipes(inputs, outputs)
        rights = b"".join(fd.to_bytes(4, sys.byteorder) for fd in fds)
        try:
            if self._to_script:
                message = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)]
                self._to_script.sendmsg([b"."], message, _socket.MSG_DONTWAIT)
        except OSError:
            pass  # The script has ended, and its exit is reported to the host anyway.
        for fd in fds:
            os.close(fd)

    def _on_kill(self, child: int) -> None:
        for pid, (number, _) in self._children.items():
            if number == child:
                # A stopped child still adopts orphans, and cannot exit before they are dead.
                os.kill(pid, _signal.SIGSTOP)
                processes.kill_descendants(pid)
                processes.kill(-pid)
                processes.kill(pid)

    def _on_settle(self, kill: bool) -> None:
        self._check_limits()
        if kill:
            self._kill_all()
            self._is_watching = False
            self._meter.exceeded([])
        world = self._world
        found = {"has_files": _has_entries(world.workspace), "has_data": _has_entries(world.data)}
        self._channels.report({"Settled": {**self._meter.usage(), **found}})

    def _pipes(self, inputs: list[int], outputs: list[int]) -> list[int]:
        return [*map(self._channels.add_input, inputs), *map(self._channels.add_output, outputs)]

    def _check_limits(self) -> None:
        own = [pid for pid, (_, role) in self._children.items() if role in children.HOST_ROLES]
        limit = self._meter.exceeded(own)
        if limit and not self._limit:
            self._limit = limit
            self._channels.report({"Limit": limit})
            self._kill_all()

    def _kill_all(self) -> None:
        if os.getpid() == 1:
            # In a process namespace this reaches only the sandbox, and all of it at once.
            processes.kill(-1)
            self._reap(0)
            return
        processes.kill_descendants(os.getpid())
        for pid in self._children:
            processes.kill(-pid)
            processes.kill(pid)
        while self._children:
            self._reap(os.WNOHANG)

    def _reap(self, flags: int) -> None:
        try:
            while (ended := os.waitpid(-1, flags))[0]:
                if child := self._children.pop(ended[0], None):
                    code = os.waitstatus_to_exitcode(ended[1])
                    self._channels.report({"Exited": [child[0], code]})
        except ChildProcessError:
            return
