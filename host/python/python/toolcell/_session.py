"""The `Session` class, which is a handle of one named session."""

from __future__ import annotations

import uuid
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolcell._cell import Cell
    from toolcell._result import Result


class Session:
    """A sandbox that lasts from one run to the next. `Cell.session` makes the handle, and the first
    run makes the sandbox. Leaving a `with` block ends it.

    Forks and snapshots need Python on the wasi backend. Anywhere else they raise ValueError.
    """

    def __init__(self, cell: Cell, name: str | None = None) -> None:
        self.cell = cell
        self.name = uuid.uuid4().hex if name is None else name

    def run(self, /, code: str = "", **arguments: Any) -> Result:
        """Run a script as `Cell.run` does, with what the session's earlier scripts have left."""
        return self.cell.run(code, session=self.name, **arguments)

    async def arun(self, /, code: str = "", **arguments: Any) -> Result:
        """Run a script as `run` does, without blocking the event loop."""
        return await self.cell.arun(code, session=self.name, **arguments)

    def fork(self, name: str | None = None) -> Session:
        """Return a new session with a copy of this one's variables and private files.

        If the workspace is writable, the copy's runs are dry runs until you `apply` it.
        """
        fork = Session(self.cell, name)
        self.cell._native.fork_session(self.name, fork.name)
        return fork

    def apply(self) -> list[str]:
        """Make the changes that the session's dry runs have previewed, and return their paths.

        A fork's later runs then change the workspace itself.
        """
        return self.cell._native.apply_session(self.name)

    def snapshot(self) -> bytes:
        """Return the session's variables and private files, signed but not encrypted."""
        return self.cell._native.snapshot_session(self.name)

    def restore(self, snapshot: bytes) -> Session:
        """Start this session, which must not exist yet, from a `snapshot`, and return it.

        A snapshot that was changed, or signed with another key, raises ValueError.
        """
        self.cell._native.restore_session(self.name, snapshot)
        return self

    def end(self) -> bool:
        """End the session, and return whether there was one."""
        return self.cell._native.end_session(self.name)

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def __repr__(self) -> str:
        return f"Session({self.name!r})"
