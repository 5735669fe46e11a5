"""Says which extra to install when a framework is missing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        message = f"{error}; this adapter needs `pip install 'toolcell[{extra}]'`"
        raise ImportError(message, name=error.name) from error
