"""Daytona's sandboxes, through the `daytona` SDK."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import os

from daytona import AsyncDaytona
from daytona.v2 import AsyncProcessHandle, AsyncSandbox, Resources, errors

from toolcell_hosted.maker import Failure, Listed, Output, Refusal, Sandbox, Spec

# Daytona refuses a limit below the least that it reserves, which the SDK does not state.
_MIN_MEMORY_MIB = 1024
_START_SECONDS = 240
_MAX_RECONNECTS = 5
_CLOUD_ADDRESSES = ("https://app.daytona.io/api", "https://api.daytona.com")


def _check_address() -> None:
    """Keeps a key that is meant for another server from going to Daytona's cloud."""
    ignored, used = (
        os.environ.get(name, "").strip().rstrip("/")
        for name in ("DAYTONA_API_URL", "DAYTONA_V2_API_URL")
    )
    if ignored and not used and ignored.lower() not in _CLOUD_ADDRESSES:
        raise Failure(
            "DAYTONA_API_URL is set, but the SDK ignores it and would send the key to Daytona's "
            "cloud; set DAYTONA_V2_API_URL to your server's address, or unset DAYTONA_API_URL"
        )


class Adapter:
    def __init__(self) -> None:
        _check_address()
        # The adapter waits for one state at a time, and so needs no socket for events.
        os.environ.update(DAYTONA_OTEL_ENABLED="false", DAYTONA_SANDBOX_EVENTS="0")
        self._client = AsyncDaytona().v2
        self._image: str | None = None

    async def prepare(self, spec: Spec) -> None:
        self._image = spec.image
        if spec.image and ":" in spec.image:
            # Importing the same image under the same name again only returns it.
            self._image = f"toolcell-{hashlib.sha256(spec.image.encode()).hexdigest()[:16]}"
            await self._client.images.pull(spec.image, name=self._image)

    async def create(self, spec: Spec) -> Sandbox:
        sandbox = await self._client.create(
            self._image,
            name=spec.name_at_maker,
            labels=spec.labels,
            persistent=bool(spec.name),
            resources=Resources(memory_max_mib=max(spec.memory_mib, _MIN_MEMORY_MIB)),
            network_policy={"block_all": not spec.network},
            lifecycle_policy={
                "timeout_seconds": spec.lease_seconds,
                "on_timeout": "stop" if spec.name else "delete",
            },
            # Otherwise the SDK repeats a refused request for a minute, even after a stop.
            wait_seconds=0,
        )
        return _Sandbox(sandbox, spec.labels)

    async def find(self, label: str, value: str) -> list[Listed]:
        try:
            listed = [found async for found in self._client.search_iter(labels={label: value})]
        except errors.SearchNotConfiguredError:
            listed = [found async for found in self._client.iter()]
        sandboxes: list[Listed] = []
        for found in listed:
            if (found.labels or {}).get(label) == value:
                # The search lags behind, so the state is read again.
                with contextlib.suppress(errors.NotFoundError):
                    await found.refresh_data()
                    if found.state not in ("destroying", "destroyed"):
                        sandboxes.append(_Sandbox(found, dict(found.labels or {})))
        return sandboxes

    @staticmethod
    def refusal(error: Exception) -> Refusal | None:
        if isinstance(error, errors.AuthenticationError):
            return Refusal.NO_KEY if error.source == "SDK" else Refusal.BAD_KEY
        if isinstance(error, (errors.RateLimitError, errors.ProjectBudgetExceededError)):
            return Refusal.OVER_QUOTA
        return None


class _Sandbox:
    def __init__(self, sandbox: AsyncSandbox, labels: dict[str, str]) -> None:
        self._sandbox = sandbox
        self.id, self.labels = sandbox.id, labels
        self.is_running = sandbox.state not in ("stopped", "paused")

    async def start(self, command: str, output: Output) -> _Process:
        if self._sandbox.state != "started":
            await self._sandbox.wait(timeout=_START_SECONDS)
        processes = self._sandbox.process
        handle = await processes.start(argv=["sh", "-c", command], stdin="open", user="root")
        return _Process(handle, output)

    async def renew(self, spec: Spec, elapsed_seconds: int) -> None:
        await self._sandbox.update_lifecycle_policy(
            timeout_seconds=spec.lease_seconds, on_timeout="stop" if spec.name else "delete"
        )

    async def stop(self) -> None:
        await self._sandbox.refresh_data()
        if self._sandbox.state != "stopped":
            await self._sandbox.stop()

    async def resume(self, spec: Spec) -> Sandbox:
        etag = (await self._sandbox.get_network_policy()).etag
        await self._sandbox.update_network_policy(
            network_policy={"block_all": not spec.network}, if_match=etag
        )
        await self.renew(spec, 0)
        await self._sandbox.start(timeout=_START_SECONDS)
        return self

    async def destroy(self) -> None:
        with contextlib.suppress(errors.NotFoundError):
            await self._sandbox.delete()


class _Process:
    def __init__(self, handle: AsyncProcessHandle, output: Output) -> None:
        self._handle, self._output = handle, output

    async def write(self, data: bytes) -> None:
        await self._handle.write_stdin(data)

    async def wait(self) -> None:
        cursor, failures = None, 0
        while True:
            try:
                async for event in self._handle.stream_logs(cursor=cursor):
                    if event.type == "warning":
                        raise Failure(f"part of the sandbox's output was lost: {event.message}")
                    if event.type == "log":
                        is_stdout = event.frame.channel == "stdout"
                        take = self._output.stdout if is_stdout else self._output.stderr
                        await take(event.frame.data)
                    cursor, failures = event.cursor, 0
                return
            except (errors.ConnectionError, errors.ClientTimeoutError):
                # The output is a log, so reading on from the cursor loses and repeats nothing.
                failures += 1
                if failures > _MAX_RECONNECTS:
                    raise
                await asyncio.sleep(0.1 * failures)
