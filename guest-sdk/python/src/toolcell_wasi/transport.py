"""Reaches the host's service through the functions that the guest imports."""

from __future__ import annotations

import asyncio
from _json import encode_basestring, scanstring
from typing import Any

import _toolcell as host
from toolcell_guest import rpc, wire
from toolcell_wasi import scheduler

_SUCCESS = '{"Call":{"Ok":'
_RESULT_OFFSET = len(_SUCCESS)
_RELAYED = '{"Relay":{"Ok":"'

_general_call = rpc.call
_general_relay = rpc.relay


class ImportTransport:
    def exchange(self, request: bytes) -> Any:
        replies: list[Any] = []
        request_id = scheduler.send(request, replies.append)
        try:
            while not replies:
                if not (scheduler.queued and scheduler.start_sibling()):
                    scheduler.receive(None)
        except BaseException:
            # A signal's handler has raised, so nothing waits for this reply any more.
            scheduler.cancel(request_id)
            raise
        return replies[0]

    async def exchange_async(self, request: bytes) -> Any:
        reply = asyncio.get_running_loop().create_future()

        def deliver(value: Any) -> None:
            if not reply.done():
                reply.set_result(value)

        request_id = scheduler.send(request, deliver)
        try:
            return await reply
        finally:
            scheduler.cancel(request_id)


def _call(tool: str, arguments: dict[str, Any]) -> Any:
    """Works like `rpc.call`, in a third of the time if no other call or thread is under way.

    It sends the same bytes, but encodes and decodes only the arguments and the result.
    """
    if scheduler.reply_handlers or scheduler.running:
        return _general_call(tool, arguments)
    try:
        encoded = "".join(wire.encode_in_parts(arguments, 0))
        request = f'{{"Call":{{"name":{encode_basestring(tool)},"arguments":{encoded}}}}}'.encode()
    except RecursionError, TypeError, ValueError:
        request = b""
    reply = None
    if 0 < len(request) <= wire.MAX_MESSAGE_BYTES:
        reply = host.exchange(scheduler.next_request_id(), request)
    if reply is None:
        # The general way explains what is wrong with the arguments, or waits beside an alarm.
        return _general_call(tool, arguments)
    if reply.startswith(_SUCCESS):
        return wire.loads(reply, _RESULT_OFFSET)
    return rpc.unwrap(wire.loads(reply), tool)


def _relay(message: str | None) -> Any:
    """Works like `rpc.relay`, with the same short cut as `_call`."""
    if message is None or scheduler.reply_handlers or scheduler.running:
        return _general_relay(message)
    # A message is ASCII, so its length is that of its bytes.
    request = f'{{"Relay":{{"message":{encode_basestring(message)}}}}}'
    reply = None
    if len(request) <= wire.MAX_MESSAGE_BYTES:
        reply = host.exchange(scheduler.next_request_id(), request.encode())
    if reply is None:
        return _general_relay(message)
    if reply.startswith(_RELAYED):
        return scanstring(reply, len(_RELAYED))[0]
    return rpc.unwrap(wire.loads(reply), "")


def install() -> None:
    rpc.transport = ImportTransport()
    vars(rpc).update(call=_call, relay=_relay)
