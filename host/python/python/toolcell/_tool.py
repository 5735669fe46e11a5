"""The classes with which a user declares a tool and reports its failures."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any


class NotMadeError(Exception):
    """Raise it from a tool to say that the call failed before it had any effect.

    Such a call may be retried, and is made again when its run is resumed. After any other
    exception, the outcome of a call with side effects counts as unknown.
    """


class Tool:
    """A function with settings. A plain function is a tool too, and counts as a write.

    Its schemas come from its type hints, and its documentation from its docstring. `effects` are
    those of the config: `read_only=True`, `resource="order:{order_id}"`, `retries=3` and so on.

    With `input_schema`, which is the JSON Schema of an object, the type hints are not used: the
    function gets the arguments that fit the schema as keywords.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        input_schema: Mapping[str, Any] | None = None,
        output_schema: Mapping[str, Any] | None = None,
        **effects: Any,
    ) -> None:
        self.function = function
        self.name = name
        self.description = description
        self.input_schema = input_schema
        self.output_schema = output_schema
        self.effects = effects
