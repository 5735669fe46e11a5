"""What a script's calls to a framework's tools have in common, whatever the framework."""

from __future__ import annotations

import json
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from toolcell._tool import NotMadeError

# A cell serves many conversations at once, and its tools see the context of whoever ran the script.
_current: ContextVar[Script] = ContextVar("toolcell_script")


class CallFailed(Exception):
    """A failure that the framework would have shown to the model, so the script may handle it."""


class Script(ABC):
    """The host's side of one script: it makes the calls, and keeps what they leave behind."""

    def __init__(self) -> None:
        self.direct: set[str] = set()
        self.media: list[Any] = []
        self._failure: Exception | None = None

    @abstractmethod
    def call(self, name: str, arguments: dict[str, Any]) -> Any:
        """Calls a tool through the framework, and returns its result or an awaitable of that."""

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @contextmanager
    def guarded(self, name: str) -> Iterator[None]:
        """Surrounds a call. An exception that would end the agent's run is kept for later.

        A script can catch anything, so a tripwire would be lost if only the script were told.
        """
        if self._failure:
            raise NotMadeError("the agent's run is ending")
        if name in self.direct:
            raise self.make_direct(name)
        try:
            yield
        except (CallFailed, NotMadeError):
            raise
        except Exception as error:
            self._failure = self._failure or error
            raise CallFailed("the agent's run is ending") from error

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def make_direct(self, name: str) -> NotMadeError:
        """Has the model call a tool itself, and returns the error that tells the script so."""
        self.direct.add(name)
        return NotMadeError(f"{name} must be called directly, outside the script")

    def attach(self, media: Any) -> str:
        """Sends a tool's image or file to the model, and returns what the script gets for it."""
        self.media.append(media)
        return "(attached to the result of this script)"


def call_current(name: str, /, **arguments: Any) -> Any:
    return _current.get().call(name, arguments)


def new_call_id() -> str:
    return f"toolcell_{uuid.uuid4().hex}"


def parsed(text: str) -> Any:
    """Returns the object or list that a text holds as JSON, or else the text."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return value if isinstance(value, dict | list) else text
