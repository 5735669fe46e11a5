"""The host's tools as functions. They return exact data, and a failure raises ToolError.

from host_tools import read_file
text = read_file("a.yaml")["content"]
pages = await asyncio.gather(*(read_file.aio(path) for path in paths))
"""

from __future__ import annotations

from toolcell_guest import rpc as _rpc
from toolcell_guest import stubs as _stubs
from toolcell_guest.rpc import ToolArgumentError, ToolError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def call(name: str, arguments: dict[str, Any] | None = None, /, **more: Any) -> Any:
    """Call any tool by its exact name."""
    return _rpc.call(name, {**(arguments or {}), **more})


async def _call_async(name: str, arguments: dict[str, Any] | None = None, /, **more: Any) -> Any:
    return await _rpc.call_async(name, {**(arguments or {}), **more})


call.aio = _call_async  # type: ignore[attr-defined]


def search(query: str = "", limit: int = 10) -> list[dict[str, str]]:
    """Find tools by keywords, best first. Each hit has a name, a signature and a description."""
    hits: list[dict[str, str]] = _rpc.request("Search", query=query, limit=limit)
    return hits


def describe(name: str) -> str:
    """Return a tool's signature and documentation, or the names in a group."""
    found = _stubs.lookup(name)
    if isinstance(found, _stubs.Group):
        return repr(found)
    return f"{name}{found.__signature__}\n\n{found.__doc__}"


def __dir__() -> list[str]:
    own = [ToolArgumentError.__name__, ToolError.__name__, "call", "describe", "search"]
    return own + dir(_stubs.lookup(""))


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    found = globals()[name] = _stubs.attribute(name)
    return found
