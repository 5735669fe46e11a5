"""The component's entry point. Importing it builds the state that is snapshotted."""

from __future__ import annotations

import gc

from toolcell_wasi import threads

# Before any other module has made a lock.
threads.install()

import hermes_tools
import host_skills
import host_tools
import toolcell_inputs
from toolcell_guest import documents, rpc, wire
from toolcell_guest.runner import Runner
from toolcell_wasi import event_loop, library, modes, pool, sqlite, system, unsupported
from toolcell_wasi.transport import ImportTransport

library.preload()
for part in (event_loop, pool, sqlite, system, unsupported):
    part.install()
library.seal()
# Last, since the build reads files and cannot call the host.
modes.install()
rpc.transport = ImportTransport()

_runner = Runner(library.let_workspace_shadow)
_started = False


class WitWorld:
    def execute(self, program: str) -> str:
        global _started
        if not _started:
            _started = True
            system.start()
            modes.use_default_modes()
        else:
            system.renew_stdin()
        sqlite.script_mentions_local_time |= "localtime" in program
        return wire.dumps(_runner.execute(wire.loads(program), system.WORKSPACE))


# A collection that visited the snapshot's objects would copy every page that holds one.
gc.collect()
gc.freeze()
