"""The host's service through component imports."""

from __future__ import annotations

import asyncio
from typing import Any

from toolcell_wasi import scheduler


class ImportTransport:
    def exchange(self, request: bytes) -> Any:
        replies: list[Any] = []
        scheduler.send(request, replies.append)
        while not replies:
            if not (scheduler.queued and scheduler.start_sibling()):
                scheduler.receive(None)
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
