"""The last steps before a snapshot. Their aim is that a script writes to few pages of memory."""

from __future__ import annotations

import gc
import sys

import _toolcell as host
from toolcell_guest import runner, wire
from toolcell_wasi import system

# Python specialises an instruction, which rewrites it, once it has run a few times.
_WARM_UP_RUNS = 20
_SCRIPT = "import sys\nfor n in [1]: print(f'{n}', end='', file=sys.stdout)"


def warm_up() -> None:
    """Does now what Python would otherwise do for the first time in every sandbox."""
    program = {"name": "warm-up", "source": _SCRIPT, "args": [], "local_imports": False}
    text = wire.dumps({**program, "last": False})
    for _ in range(_WARM_UP_RUNS):
        wire.dumps(runner.Runner().execute(wire.loads(text), system.WORKSPACE))
    sys.modules["linecache"].cache.pop("warm-up")


def freeze() -> None:
    """Takes all present objects out of reference counting and garbage collection."""
    runner.release_reserve()
    gc.collect()
    host.immortalize(gc.get_objects())
    gc.freeze()
    runner.take_reserve()
