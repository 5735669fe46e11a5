"""Vercel Sandbox, through the `vercel-sandbox` SDK."""

from __future__ import annotations

import asyncio
import contextlib
import os
import subprocess
from collections.abc import Iterator

from vercel import sandbox as sdk
from vercel.sandbox.client import SandboxClient

from toolcell_hosted.maker import Listed, Output, Refusal, Sandbox, Spec

# Vercel's sizes are one processor or an even number, each with this much memory.
_MIB_PER_CPU = 2048
_STDERR_CHARS = 1 << 16


class Adapter:
    def __init__(self) -> None:
        os.environ["VERCEL_TELEMETRY_DISABLED"] = "1"
        # Unlike the other SDKs, this one has no variable of its own for the address.
        options = sdk.SandboxServiceOptions(base_url=os.environ.get("VERCEL_SANDBOX_API_URL"))
        self._client = SandboxClient.create(options=options)

    async def prepare(self, spec: Spec) -> None:
        pass

    async def create(self, spec: Spec) -> Sandbox:
        sandbox = await self._client.create_sandbox(
            name=spec.name_at_maker,
            image=spec.image,
            tags=spec.labels,
            persistent=bool(spec.name),
            resources=_resources(spec),
            network_policy=_network_policy(spec),
            execution_time_limit=spec.lease_seconds,
        )
        return _Sandbox(self._client, sandbox)

    async def find(self, label: str, value: str) -> list[Listed]:
        query = sdk.SandboxQueryByCreatedAt(tag=sdk.TagFilter(key=label, value=value))
        found = self._client.query_sandboxes(query=query)
        return [_Sandbox(self._client, sandbox) async for sandbox in found]

    @staticmethod
    def refusal(error: Exception) -> Refusal | None:
        if isinstance(error, sdk.SandboxCredentialsError):
            return Refusal.NO_KEY
        status = error.status_code if isinstance(error, sdk.SandboxApiError) else 0
        if status in (401, 403):
            return Refusal.BAD_KEY
        return Refusal.OVER_QUOTA if status in (402, 429) else None


def _resources(spec: Spec) -> sdk.SandboxResources:
    cpus = -(-spec.memory_mib // _MIB_PER_CPU)
    cpus += cpus % 2 if cpus > 1 else 0
    return sdk.SandboxResources(vcpus=cpus, memory=cpus * _MIB_PER_CPU)


def _network_policy(spec: Spec) -> sdk.NetworkPolicy:
    return sdk.NetworkPolicy.allow_all() if spec.network else sdk.NetworkPolicy.deny_all()


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except sdk.SandboxApiError as error:
        if error.status_code not in (404, 410):
            raise


class _Sandbox:
    def __init__(self, client: SandboxClient, sandbox: sdk.Sandbox) -> None:
        self._client, self._sandbox = client, sandbox
        self.id, self.labels = sandbox.name, dict(sandbox.tags or {})
        self.is_running = sandbox.status in (sdk.SandboxStatus.PENDING, sdk.SandboxStatus.RUNNING)

    async def start(self, command: str, output: Output) -> _Process:
        creating = self._sandbox.create_process(
            "sh", ["-c", command], stdin=subprocess.PIPE, sudo=True
        )
        return _Process(await creating, output)

    async def renew(self, spec: Spec, elapsed_seconds: int) -> None:
        # The sandbox's own method would start a session that has stopped.
        assert self._sandbox.current_session
        await self._sandbox.current_session.extend_execution_time_limit(elapsed_seconds)

    async def stop(self) -> None:
        # A resume whose answer was lost has started a session that this handle does not know.
        with _unless_gone():
            await (await self._client.get_sandbox(name=self.id)).stop()

    async def resume(self, spec: Spec) -> Sandbox:
        await self._sandbox.update(
            resources=_resources(spec),
            network_policy=_network_policy(spec),
            execution_time_limit=spec.lease_seconds,
        )
        return _Sandbox(self._client, await self._client.resume_sandbox(name=self.id))

    async def destroy(self) -> None:
        try:
            if self.is_running:
                with _unless_gone():
                    await self._sandbox.stop()
        finally:
            with _unless_gone():
                await self._sandbox.destroy(delete_orphan_snapshots=True)


class _Process:
    def __init__(self, process: sdk.Process, output: Output) -> None:
        self._process, self._output = process, output

    async def write(self, data: bytes) -> None:
        assert self._process.stdin
        await self._process.stdin.send(data)

    async def wait(self) -> None:
        await asyncio.gather(self._relay_stdout(), self._relay_stderr())

    async def _relay_stdout(self) -> None:
        while self._process.stdout and (line := await self._process.stdout.readline()):
            await self._output.stdout(line)

    async def _relay_stderr(self) -> None:
        # Waiting for a whole line would let the sandbox fill the SDK's buffer without end.
        while self._process.stderr and (text := await self._process.stderr.read(_STDERR_CHARS)):
            await self._output.stderr(text)
