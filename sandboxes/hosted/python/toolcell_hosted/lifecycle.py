"""Takes one sandbox from its creation to its end, whatever goes wrong in between."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import os
import time

from toolcell_hosted.host import Host, Messages
from toolcell_hosted.maker import (
    ID_LABEL,
    NAME_LABEL,
    Failure,
    Listed,
    Maker,
    Refusal,
    Sandbox,
    Spec,
)
from toolcell_hosted.pump import Pump, first_of

# The host gives up on a sandbox that has not answered by then.
_CREATE_SECONDS = 300
_REQUEST_SECONDS = 120
# These are the pauses between attempts to end a sandbox, and between searches for a lost one.
_END_PAUSES = (0, 1, 2, 5, 15, 30)
_SEARCH_PAUSES = (0, 1, 2, 4, 8, 15, 30, 60)
_RENEWALS_PER_LEASE = 5
# A run waits this long for the run before it to give up a named sandbox.
_LOCK_SECONDS = 60
_SHELL_EXIT_SECONDS = 5


class Lifecycle:
    def __init__(self, maker: Maker, spec: Spec, host: Host, messages: Messages) -> None:
        self._maker, self._spec, self._host, self._messages = maker, spec, host, messages

    async def run(self, lock_folder: str) -> None:
        """Serves the host until it stops. An error that is raised has left no sandbox."""
        stopped = await first_of(self._prepare(lock_folder), self._wait_for_stop())
        if self._host.has_stopped.is_set():
            return
        # A stop does not cancel this step, since its answer is the surest way to the sandbox.
        starting = stopped.resume(self._spec) if stopped else self._maker.create(self._spec)
        try:
            sandbox = await asyncio.wait_for(starting, _CREATE_SECONDS)
        except Exception as error:
            refusal = self._maker.refusal(error)
            may_be_lost = not (stopped or refusal or isinstance(error, Failure))
            self._messages.tell(self._messages.explain(error) + (";" if may_be_lost else ""))
            if may_be_lost:
                self._messages.tell(
                    "a sandbox may exist all the same, so toolcell is looking for it to end it; "
                    "see `toolcell sandboxes list`"
                )
            self._host.writer.close()
            if stopped:
                await self._end(stopped)
            else:
                await self._end_lost_sandbox(refusal)
            return
        try:
            if not self._host.has_stopped.is_set():
                await self._serve(sandbox)
        finally:
            self._host.writer.close()
            await self._end(sandbox)

    async def _wait_for_stop(self) -> None:
        await self._host.has_stopped.wait()

    async def _prepare(self, lock_folder: str) -> Listed | None:
        """Returns the stopped sandbox that has the wanted name, if there is one."""
        if name := self._spec.name:
            await _lock(lock_folder, name)
            found = await self._maker.find(NAME_LABEL, name)
            if any(sandbox.is_running for sandbox in found):
                raise Failure(
                    f"the sandbox {name} is running, and serves one run or session at a time; if "
                    f"none uses it, stop it with `toolcell sandboxes reap {name}`"
                )
            if found:
                return found[0]
        await self._maker.prepare(self._spec)
        return None

    async def _serve(self, sandbox: Sandbox) -> None:
        pump = Pump(self._host)
        try:
            await first_of(
                pump.run(sandbox, self._spec.command), self._renew(sandbox), self._wait_for_exit()
            )
            problem = ""
        except Exception as error:
            problem = self._messages.explain(error)
        if pump.stderr_tail.strip():
            # The words in front keep a script's text from passing for one of our warnings.
            self._messages.tell(
                f"the sandbox said: {pump.stderr_tail.strip()}{';' if problem else ''}"
            )
        if problem:
            self._messages.tell(problem)

    async def _wait_for_exit(self) -> None:
        await self._wait_for_stop()
        if self._spec.name:
            # The supervisor gets time to remove its run's files from a disk that is kept.
            await asyncio.sleep(_SHELL_EXIT_SECONDS)

    async def _renew(self, sandbox: Sandbox) -> None:
        """Keeps the lease short, so that a sandbox whose host has vanished costs little."""
        spec = self._spec
        renewed_at = time.monotonic()
        deadline = renewed_at + spec.lifetime_seconds
        while (left := deadline - time.monotonic()) > 0:
            await asyncio.sleep(min(left, spec.lease_seconds / _RENEWALS_PER_LEASE))
            if renewed_at + spec.lease_seconds >= deadline:
                continue
            elapsed = int(time.monotonic() - renewed_at)
            # The next round tries again, well before the lease is over.
            with contextlib.suppress(Exception):
                await asyncio.wait_for(sandbox.renew(spec, elapsed), _REQUEST_SECONDS)
                renewed_at += elapsed
        raise Failure(f"the sandbox reached its --sandbox-lifetime of {spec.lifetime_seconds} s")

    async def _end(self, sandbox: Listed) -> None:
        """Stops a named sandbox and destroys any other. It keeps trying after the host has left."""
        end = sandbox.stop if self._spec.name else sandbox.destroy
        for attempt, pause in enumerate(_END_PAUSES):
            await asyncio.sleep(pause)
            try:
                return await asyncio.wait_for(end(), _REQUEST_SECONDS)
            except Exception as error:
                if attempt == 1:
                    self._messages.warn(
                        f"{self._messages.title}'s sandbox {sandbox.id} could not be "
                        f"{'saved' if self._spec.name else 'ended'} yet, and ends by itself "
                        f"within {self._spec.lease_seconds} s; see `toolcell sandboxes list`: "
                        f"{self._messages.explain(error)}"
                    )
                    self._messages.close()

    async def _end_lost_sandbox(self, refusal: Refusal | None) -> None:
        """Searches for a sandbox that a failed request may have started all the same."""
        if refusal in (Refusal.NO_KEY, Refusal.BAD_KEY):
            return
        spec = self._spec
        # A maker lists a new sandbox only after a while. But a name must soon be free again, and
        # an account that is over its limit must not be asked much more.
        pauses = _SEARCH_PAUSES[:3] if refusal or spec.name else _SEARCH_PAUSES
        for pause in pauses:
            await asyncio.sleep(pause)
            with contextlib.suppress(Exception):
                finding = self._maker.find(ID_LABEL, spec.id)
                if found := await asyncio.wait_for(finding, _REQUEST_SECONDS):
                    for sandbox in found:
                        await self._end(sandbox)
                    return
            self._messages.close()


async def _lock(folder: str, name: str) -> None:
    """Takes a name for as long as this process lives."""
    os.makedirs(folder, 0o700, exist_ok=True)
    fd = os.open(f"{folder}/{name}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        await asyncio.sleep(0.1)
    raise Failure(
        f"the sandbox {name} is in use by another run or session, and serves one at a time"
    )
