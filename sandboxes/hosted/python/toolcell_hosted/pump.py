"""Carries bytes between the host and the shim. Nothing is ever sent twice."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

from toolcell_hosted import shim
from toolcell_hosted.host import Host
from toolcell_hosted.maker import Failure, Process, Sandbox

Result = TypeVar("Result")

# A write has at most this much, which as base64 still fits one request of every maker.
_WRITE_BYTES = 5 * shim.CHUNK_BYTES
_MAX_STDERR_CHARS = 1000


async def first_of(*jobs: Coroutine[Any, Any, Result]) -> Result:
    """Returns or raises as the first job to end does, and cancels the others."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        for task in tasks:
            task.cancel()


class Pump:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._encoder, self._decoder = shim.Encoder(), shim.Decoder()
        self._has_ended = asyncio.Event()
        self._is_damaged = False
        # This is None while the sandbox boots or the host is slow to read, which is no silence.
        self._last_heard: float | None = None
        # The end of what the shim and its shell have written to stderr.
        self.stderr_tail = ""

    async def run(self, sandbox: Sandbox, command: str) -> None:
        """Returns when the shell's output has ended, and raises if the connection is lost."""
        await first_of(self._wait_for_end(), self._exchange(sandbox, command), self._watch())

    async def stdout(self, text: str) -> None:
        if self._has_ended.is_set():
            return
        try:
            for kind, data in self._decoder.decode(text.encode(errors="replace")):
                if kind == shim.DATA:
                    self._host.writer.write(data)
                elif kind == shim.STDERR:
                    await self.stderr(data.decode(errors="replace"))
                elif kind == shim.END:
                    self._has_ended.set()
        except shim.Damaged:
            # An SDK may catch what its callback raises, so the error takes another way.
            self._is_damaged = True
            self._has_ended.set()
        self._last_heard = None
        await self._host.writer.drain()
        self._last_heard = time.monotonic()

    async def stderr(self, text: str) -> None:
        self.stderr_tail = (self.stderr_tail + text)[-_MAX_STDERR_CHARS:]

    async def _wait_for_end(self) -> None:
        await self._has_ended.wait()
        if self._is_damaged:
            raise Failure("part of the sandbox's output was lost or repeated")

    async def _exchange(self, sandbox: Sandbox, command: str) -> None:
        process = await sandbox.start(command, self)
        self._last_heard = time.monotonic()
        await first_of(process.wait(), self._feed(process))
        if not self._has_ended.is_set():
            raise Failure("the connection to the sandbox ended early")
        await self._wait_for_end()

    async def _feed(self, process: Process) -> None:
        """Keeps one write in flight. What the host sends meanwhile becomes the next write."""
        while True:
            try:
                reading = self._host.reader.read(_WRITE_BYTES)
                data = await asyncio.wait_for(reading, shim.ALIVE_SECONDS)
                kind = shim.DATA if data else shim.END
            except asyncio.TimeoutError:
                kind, data = shim.ALIVE, b""
            try:
                await process.write(self._encoder.encode(kind, data))
            except Exception as error:
                # A write also fails if the process has ended, and then its last output says why.
                await asyncio.sleep(1)
                raise Failure("a write to the sandbox may not have arrived") from error
            if kind == shim.END:
                await self._has_ended.wait()
                return

    async def _watch(self) -> None:
        while not self._last_heard or time.monotonic() < self._last_heard + shim.SILENCE_SECONDS:
            await asyncio.sleep(shim.ALIVE_SECONDS)
        raise Failure(f"the sandbox was silent for {shim.SILENCE_SECONDS} s")
