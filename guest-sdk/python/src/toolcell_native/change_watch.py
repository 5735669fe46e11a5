"""Tells whether a copied workspace has changed, so that not every tool call has to list it."""

from __future__ import annotations

import os

from toolcell_native import listing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# These are inotify's MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE and DELETE.
_ANY_CHANGE = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200


class ChangeWatch:
    """Watches a workspace. If inotify is missing or used up, it always counts as changed."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._fd: int | None = None
        self._watches_every_folder = False

    def survey_if_changed(self) -> dict[str, dict[str, Any]] | None:
        has_events = self._discard_events()
        if self._watches_every_folder and not has_events:
            return None
        self._watches_every_folder = False
        watched: list[bool] = []
        found = listing.survey(self._root, lambda folder: watched.append(self._watch(folder)))
        self._watches_every_folder = all(watched)
        return found

    def _watch(self, folder: str) -> bool:
        try:
            from toolcell_native import linux

            if self._fd is None:
                self._fd = linux.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
            linux.call("inotify_add_watch", self._fd, f"{self._root}/{folder}", _ANY_CHANGE)
        except (ImportError, OSError):
            return False
        return True

    def _discard_events(self) -> bool:
        """Discards the queued events, and returns whether there were any.

        Events that do not fit in one read only cost one more listing later.
        """
        try:
            return self._fd is not None and bool(os.read(self._fd, 1 << 20))
        except BlockingIOError:
            return False
