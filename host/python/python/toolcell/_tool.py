from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Tool:
    """A function with settings. A plain function is a tool too, and counts as a write.

    Its schemas come from its type hints, and its documentation from its docstring.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        read_only: bool = False,
    ) -> None:
        self.function, self.name = function, name
        self.description, self.read_only = description, read_only
