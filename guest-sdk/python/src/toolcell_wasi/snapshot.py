"""The last steps before a snapshot. Their aim is that a script writes to few pages of memory."""

from __future__ import annotations

import atexit
import gc
import logging
import sys
from collections.abc import Callable

import _toolcell as host
from toolcell_guest import rpc, runner, wire

# Python specialises an instruction, which rewrites it, once it has run a few times.
_WARM_UP_RUNS = 20
# Each part that a program can have is played with this source, and these messages of its peer.
_ROLES = {
    "solution": ("def f(x, y): return x", ['["ask","call",{"yours":0},[[1],"a"],null]']),
    "tests": (
        "def check(f): assert f([1], 'a') == [1]\ncheck(g)",
        ['["ready",["g"],{"dict":["g",{"mine":0}]}]', '["returned",[[1],null,null]]'],
    ),
    "script": ("for n in [1]: print(f'{n}', n)\n[n]", []),
}


def warm_up(execute: Callable[[str], str]) -> None:
    """Does now what Python would otherwise do for the first time in every sandbox."""
    atexit.unregister(logging.shutdown)
    atexit.unregister(_close_log_handlers)
    atexit.register(_close_log_handlers)
    program = {
        "name": "warm-up",
        "args": [],
        "local_imports": True,
        "last": True,
        "works_in_data": True,
        "inputs": None,
    }
    path = sys.path.copy()
    # Running the real exit handlers would remove them.
    run_exit_handlers, vars(atexit)["_run_exitfuncs"] = atexit._run_exitfuncs, _close_log_handlers
    relay = rpc.relay
    for role, (source, messages) in [*_ROLES.items()] * _WARM_UP_RUNS:
        replies = iter(messages)
        vars(rpc)["relay"] = lambda _, replies=replies: next(replies, None)
        completion = execute(wire.dumps({**program, "role": role, "source": source}))
        assert wire.loads(completion)["exit_code"] == 0, completion
        sys.modules.pop("solution", None)
        sys.path[:] = path
    vars(rpc)["relay"] = relay
    vars(atexit)["_run_exitfuncs"] = run_exit_handlers
    sys.path_importer_cache.pop("/mnt/data", None)
    sys.modules["linecache"].cache.pop("warm-up")


def _close_log_handlers() -> None:
    """Skips the shutdown of `logging` if it has only its built-in handler, as it mostly does."""
    if len(vars(logging)["_handlerList"]) > 1:
        logging.shutdown()


def freeze() -> None:
    """Takes all present objects out of reference counting and garbage collection."""
    runner.release_reserve()
    gc.collect()
    host.immortalize(gc.get_objects())
    gc.freeze()
    runner.take_reserve()
