"""Waits for the native module's work on an event loop."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from toolcell import _native

T = TypeVar("T")


async def wait(operation: _native.Operation[T]) -> T:
    """Returns what `operation.wait()` would. Cancelling the call abandons the operation."""
    import asyncio

    loop = asyncio.get_running_loop()
    ended: asyncio.Future[Any] = loop.create_future()

    def settle(value: object) -> None:
        if not ended.done():
            ended.set_result(value)

    operation.start(lambda value: loop.call_soon_threadsafe(settle, value))
    try:
        value: T | Exception = await ended
    finally:
        operation.abandon()
    if isinstance(value, Exception):
        raise value
    return value
