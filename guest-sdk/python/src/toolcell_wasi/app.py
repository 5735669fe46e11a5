"""The guest's entry points, which `interpreter/main.c` calls.

`prepare` runs before a snapshot is taken, and `execute` runs in each sandbox that starts from it.
"""

from __future__ import annotations

from toolcell_wasi import threads

# This has to come before any other module has made a lock.
threads.install()

import importlib

import hermes_tools
import host_skills
import host_tools
from toolcell_guest import documents, rpc, wire
from toolcell_guest.runner import Runner
from toolcell_wasi import (
    event_loop,
    files,
    pool,
    preloading,
    randomness,
    snapshot,
    sqlite,
    stand_ins,
    system,
    unsupported,
)
from toolcell_wasi.transport import ImportTransport

for part in (files, system, preloading, event_loop, pool, sqlite, stand_ins, unsupported):
    part.install()
rpc.transport = ImportTransport()

_runner = Runner(preloading.let_workspace_shadow)
_has_started = False


def prepare(modules: str) -> None:
    """Imports the named modules, which are separated by spaces, and gets ready for a snapshot."""
    with randomness.noting_new_generators():
        for name in modules.split():
            importlib.import_module(name)
        snapshot.warm_up()
    preloading.note_loaded_modules()
    snapshot.freeze()


def execute(program: str) -> str:
    """Takes the JSON of the protocol's `Program`, and returns that of its `Completion`."""
    global _has_started
    if not _has_started:
        _has_started = True
        randomness.reseed()
        system.start()
    else:
        system.renew_stdin()
    sqlite.script_mentions_local_time |= "localtime" in program
    return wire.dumps(_runner.execute(wire.loads(program), system.WORKSPACE))
