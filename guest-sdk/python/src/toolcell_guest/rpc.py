"""The client of the host's service, over whichever transport the backend installs."""

from __future__ import annotations

from toolcell_guest import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Protocol

    class Transport(Protocol):
        def exchange(self, request: bytes) -> Any:
            """Sends one request, and returns its decoded reply."""

        async def exchange_async(self, request: bytes) -> Any:
            """Works like `exchange`. Cancelling it cancels the request on the host."""


# The backend sets this before a script runs.
transport: Transport = None  # type: ignore[assignment]


class ToolError(Exception):
    """A tool call failed or was refused.

    `kind` is one of unknown_tool, denied, invalid_arguments, not_found, timeout, too_large and
    failed. `details` may hold more facts.
    """

    __module__ = "host_tools"

    def __init__(
        self,
        message: str,
        tool: str = "",
        kind: str = "failed",
        details: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.tool = tool
        self.kind = kind
        self.details = details or {}


class ToolArgumentError(ToolError, TypeError):
    """The arguments do not fit the tool, so it was not called."""

    __module__ = "host_tools"


def _encode(method: str, fields: dict[str, Any], tool: str) -> bytes:
    try:
        request = wire.dumps({method: fields}).encode()
    except RecursionError:
        problem = "they contain themselves or are nested too deeply"
    except (TypeError, ValueError) as error:
        problem = str(error)
    else:
        if len(request) <= wire.MAX_MESSAGE_BYTES:
            return request
        problem = f"they take {len(request):,} bytes, and the limit is {wire.MAX_MESSAGE_BYTES:,}"
    raise ToolArgumentError(
        f"cannot send the arguments of {tool or method.lower()}: {problem}",
        tool,
        "invalid_arguments",
    )


def unwrap(reply: dict[str, Any], tool: str) -> Any:
    (outcome,) = reply.values()
    if "Ok" in outcome:
        return outcome["Ok"]
    error = outcome["Err"]
    failure = ToolArgumentError if error["kind"] == "invalid_arguments" else ToolError
    raise failure(error["message"], tool, error["kind"], error.get("details"))


def request(method: str, **fields: Any) -> Any:
    return unwrap(transport.exchange(_encode(method, fields, "")), "")


def relay(message: str | None) -> Any:
    """Sends a message between a solution and its tests, and returns the other side's next one."""
    return request("Relay", message=message)


def call(tool: str, arguments: dict[str, Any]) -> Any:
    message = _encode("Call", {"name": tool, "arguments": arguments}, tool)
    return unwrap(transport.exchange(message), tool)


async def call_async(tool: str, arguments: dict[str, Any]) -> Any:
    message = _encode("Call", {"name": tool, "arguments": arguments}, tool)
    return unwrap(await transport.exchange_async(message), tool)
