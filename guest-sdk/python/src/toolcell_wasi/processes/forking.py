"""Gives an imitated process its own variables, identity and random numbers."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing.process
import os
import pickle
import random
import sys
from collections.abc import Iterator
from typing import Any

from toolcell_wasi import scheduler
from toolcell_wasi.processes import copying

_registry = vars(multiprocessing.process)
_pids = itertools.count(os.getpid() + 1)


class Process:
    """Holds all that differs between processes, while another one is running."""

    def __init__(self, pid: int, modules: list[tuple[copying.Variables, copying.Variables]]):
        self.pid = pid
        # Each pair is a module's real dictionary and what that holds while this process runs.
        self.modules = modules
        self.registered: dict[str, Any] = {}
        self.handles: list[Any] = []
        self.random_state: Any = None
        self.numpy_state = b""

    def enter(self) -> None:
        """Puts the running process aside, and makes this one the running one."""
        leaving = current()
        known = {id(real) for real, _ in leaving.modules}
        leaving.modules += [(real, {}) for real, _ in self.modules if id(real) not in known]
        leaving._save()
        for real, own in self.modules:
            # Clearing the dictionary would make Python forget how it has specialised the code.
            for name in real.keys() - own.keys():
                del real[name]
            real.update(own)
            own.clear()
        if self is scheduler.main_process:
            # Holding on to `__main__` would keep its objects from being finalised at the end.
            self.modules = []
        _registry.update(self.registered)
        if self.random_state:
            random.setstate(self.random_state)
        else:
            random.seed()
        # Setting numpy's state is slow, and few tasks change it.
        if self.numpy_state and self.numpy_state != leaving.numpy_state:
            sys.modules["numpy.random"].set_state(pickle.loads(self.numpy_state))
        scheduler.process = self

    def _save(self) -> None:
        self.modules = [(real, dict(real)) for real, _ in self.modules]
        names = ("_current_process", "_parent_process", "_children", "_process_counter")
        self.registered = {name: _registry[name] for name in names}
        self.random_state = random.getstate()
        self.numpy_state = _numpy_state()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        outer = current()
        self.enter()
        try:
            yield
        finally:
            outer.enter()


def _numpy_state() -> bytes:
    module = sys.modules.get("numpy.random")
    return pickle.dumps(module.get_state(legacy=False)) if module else b""


def current() -> Process:
    process: Process = scheduler.process
    return process


class Fork:
    """Holds the running process as it is now. Any number of children can start from it."""

    def __init__(self, passed: Any) -> None:
        self._real = list(copying.script_modules().values())
        self._variables = [dict(variables) for variables in self._real]
        used = copying.names_used_by_functions(self._real)
        values: dict[Any, Any] = {
            (number, name): variables[name]
            for number, variables in enumerate(self._real)
            for name in used & variables.keys()
            if not name.startswith("__")
        }
        self._image = copying.Image({**values, None: passed})
        self._numpy_state = _numpy_state()

    def child(self) -> tuple[Process, Any]:
        """Returns a new process, and its copy of what was passed to the constructor."""
        values = self._image.copy()
        passed = values.pop(None)
        own = [dict(variables) for variables in self._variables]
        for (number, name), value in values.items():
            own[number][name] = value
        process = Process(next(_pids), list(zip(self._real, own, strict=True)))
        process.handles, process.numpy_state = self._image.handles, self._numpy_state
        process.registered = {
            "_parent_process": _registry["_ParentProcess"](
                multiprocessing.current_process().name, os.getpid(), None
            ),
            "_children": set(),
            "_process_counter": itertools.count(1),
        }
        return process, passed


scheduler.process = scheduler.main_process = Process(os.getpid(), [])
os.getpid = lambda: current().pid
