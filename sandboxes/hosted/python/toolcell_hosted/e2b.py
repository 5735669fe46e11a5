"""E2B's sandboxes, through the `e2b` SDK."""

from __future__ import annotations

import os

import e2b
from e2b import AsyncCommandHandle, AsyncSandbox, SandboxLifecycle, SandboxQuery, SandboxState

from toolcell_hosted.maker import Listed, Output, Refusal, Sandbox, Spec

_MEMORY_STEP_MIB = 128
# A template has a range of sizes. Up to this much, its own size is taken in place of a refused one.
_SMALL_MEMORY_MIB = 1024


class Adapter:
    def __init__(self) -> None:
        # In its debug mode the SDK creates no sandbox, and runs commands on this machine.
        os.environ.pop("E2B_DEBUG", None)

    async def prepare(self, spec: Spec) -> None:
        pass

    async def create(self, spec: Spec) -> Sandbox:
        try:
            return await self._create(spec, spec.memory_mib + -spec.memory_mib % _MEMORY_STEP_MIB)
        except e2b.SandboxException as error:
            if error.status_code != 400 or spec.memory_mib > _SMALL_MEMORY_MIB:
                raise
        return await self._create(spec, None)

    async def _create(self, spec: Spec, memory_mib: int | None) -> Sandbox:
        lifecycle: SandboxLifecycle = {"on_timeout": "kill"}
        if spec.name:
            lifecycle = {"on_timeout": {"action": "pause", "mode": "filesystem"}}
        sandbox = await AsyncSandbox.create(
            spec.image,
            timeout=spec.lease_seconds,
            metadata=spec.labels,
            allow_internet_access=spec.network,
            # Otherwise a port that the script opens would be public.
            network={"allow_public_traffic": False},
            lifecycle=lifecycle,
            memory_mb=memory_mib,
            # The SDK repeats a request whose connection fails, which must not make two sandboxes.
            idempotency_key=f"{spec.id}-{memory_mib or 0}",
        )
        return _Sandbox(sandbox.sandbox_id, spec.labels, True, sandbox)

    async def find(self, label: str, value: str) -> list[Listed]:
        pages = AsyncSandbox.list(SandboxQuery(metadata={label: value}))
        sandboxes: list[Listed] = []
        while pages.has_next:
            for found in await pages.next_items():
                is_running = found.state == SandboxState.RUNNING
                sandboxes.append(_Sandbox(found.sandbox_id, found.metadata, is_running, None))
        return sandboxes

    @staticmethod
    def refusal(error: Exception) -> Refusal | None:
        if isinstance(error, e2b.AuthenticationException):
            return Refusal.BAD_KEY if os.environ.get("E2B_API_KEY") else Refusal.NO_KEY
        return Refusal.OVER_QUOTA if isinstance(error, e2b.RateLimitException) else None


class _Sandbox:
    def __init__(
        self, id: str, labels: dict[str, str], is_running: bool, connected: AsyncSandbox | None
    ) -> None:
        self.id, self.labels, self.is_running = id, labels, is_running
        self._connected = connected

    async def start(self, command: str, output: Output) -> _Process:
        assert self._connected
        handle = await self._connected.commands.run(
            command,
            background=True,
            stdin=True,
            user="root",
            # The default is a login shell, whose profile might print.
            shell=["/bin/sh", "-c"],
            # By default the stream ends after a minute, and all output is kept in memory.
            timeout=0,
            retain_output=False,
            on_stdout=output.stdout,
            on_stderr=output.stderr,
        )
        return _Process(handle)

    async def renew(self, spec: Spec, elapsed_seconds: int) -> None:
        await AsyncSandbox.set_timeout(self.id, spec.lease_seconds)

    async def stop(self) -> None:
        # Without its memory, no process of this run is there when the next one begins.
        await AsyncSandbox.pause(self.id, mode="filesystem")

    async def resume(self, spec: Spec) -> Sandbox:
        self._connected = await AsyncSandbox.connect(self.id, timeout=spec.lease_seconds)
        await self._connected.update_network({"allow_internet_access": spec.network})
        return self

    async def destroy(self) -> None:
        await AsyncSandbox.kill(self.id)


class _Process:
    def __init__(self, handle: AsyncCommandHandle[None]) -> None:
        self._handle = handle

    async def write(self, data: bytes) -> None:
        await self._handle.send_stdin(data)

    async def wait(self) -> None:
        await self._handle.wait()
