"""Gives each conversation sessions of its own."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from toolcell._cell import Cell


def private_name(conversation: str, name: str) -> str:
    """Returns the cell's name for a model's session. No name reaches another conversation's."""
    return hashlib.sha256(json.dumps([conversation, name]).encode()).hexdigest()[:32]


@dataclasses.dataclass
class _Use:
    cell: Cell
    scripts: int = 0


class Sessions:
    """Ends the session that has been idle for longest when room is needed.

    No framework says when a conversation is over, so old ones would otherwise keep out new ones.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._uses: dict[str, _Use] = {}
        self._lock = threading.Lock()

    @contextmanager
    def using(self, cell: Cell, name: str) -> Iterator[None]:
        with self._lock:
            use = self._uses.pop(name, None) or _Use(cell)
            ended = [(use.cell, name)] if use.cell is not cell and not use.scripts else []
            idle = [other for other, uses in self._uses.items() if not uses.scripts]
            for other in idle[: max(0, len(self._uses) + 1 - self._limit)]:
                ended.append((self._uses.pop(other).cell, other))
            self._uses[name] = use
            use.cell = cell
            use.scripts += 1
            for owner, old in ended:
                owner.session(old).end()
        try:
            yield
        finally:
            with self._lock:
                use.scripts -= 1
