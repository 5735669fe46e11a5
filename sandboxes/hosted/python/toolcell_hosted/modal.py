"""Modal's sandboxes, through the `modal` SDK.

Modal cannot stop a sandbox and start it again. So a named one is saved as an image of that name,
from which the next run's sandbox is created.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import AsyncIterable, Awaitable, Callable

import modal
from modal import exception
from modal.container_process import ContainerProcess

from toolcell_hosted.maker import ID_LABEL, NAME_LABEL, Listed, Output, Refusal, Sandbox, Spec

_APP = "toolcell"
_MAX_LIFETIME_SECONDS = 24 * 3600


class Adapter:
    def __init__(self) -> None:
        # By default the SDK waits for ever while Modal asks it to slow down.
        os.environ.setdefault("MODAL_MAX_THROTTLE_WAIT", "20")

    async def prepare(self, spec: Spec) -> None:
        self._app = await modal.App.lookup.aio(_APP, create_if_missing=True)
        assert spec.image
        if spec.image.startswith("im-"):
            self._image = await modal.Image.from_id.aio(spec.image)
        else:
            self._image = await modal.Image.from_registry(spec.image).build.aio(self._app)

    async def create(self, spec: Spec) -> Sandbox:
        return await _create(self._app, self._image, spec)

    async def find(self, label: str, value: str) -> list[Listed]:
        try:
            app = await modal.App.lookup.aio(_APP)
        except exception.NotFoundError:
            return []
        found = await _find_running(app, label, value)
        if label == NAME_LABEL:
            with contextlib.suppress(exception.NotFoundError):
                image = await modal.Image.from_name(f"toolcell-{value}").build.aio(app)
                found.append(_Saved(app, image, value))
        return found

    @staticmethod
    def refusal(error: Exception) -> Refusal | None:
        if isinstance(error, exception.AuthError):
            return Refusal.NO_KEY if str(error).startswith("Token missing") else Refusal.BAD_KEY
        return Refusal.OVER_QUOTA if isinstance(error, exception.ResourceExhaustedError) else None


async def _create(app: modal.App, image: modal.Image, spec: Spec) -> Sandbox:
    sandbox = await modal.Sandbox.create.aio(
        # Without a command of its own, the sandbox would end with the image's.
        *("sleep", str(spec.lifetime_seconds)),
        app=app,
        image=image,
        name=spec.name_at_maker,
        tags=spec.labels,
        block_network=not spec.network,
        # A single number would only reserve memory.
        memory=(spec.memory_mib, spec.memory_mib),
        # The timeout cannot be renewed. But the shim exits when the host falls silent, and the
        # sandbox is idle from then on.
        timeout=min(spec.lifetime_seconds, _MAX_LIFETIME_SECONDS),
        idle_timeout=spec.lease_seconds,
    )
    return _Running(sandbox, spec.labels)


async def _find_running(app: modal.App, label: str, value: str) -> list[Listed]:
    found = modal.Sandbox.list.aio(app_id=app.app_id, tags={label: value})
    return [_Running(sandbox, await sandbox.get_tags.aio()) async for sandbox in found]


class _Saved:
    def __init__(self, app: modal.App, image: modal.Image, name: str) -> None:
        self._app, self._image = app, image
        self.id, self.labels, self.is_running = image.object_id, {NAME_LABEL: name}, False
        self._resumed_as = ""

    async def resume(self, spec: Spec) -> Sandbox:
        self._resumed_as = spec.id
        return await _create(self._app, self._image, spec)

    async def stop(self) -> None:
        for sandbox in await _find_running(self._app, ID_LABEL, self._resumed_as):
            await sandbox.destroy()

    async def destroy(self) -> None:
        await modal.Image.objects.delete.aio(self.id)


class _Running:
    def __init__(self, sandbox: modal.Sandbox, labels: dict[str, str]) -> None:
        self._sandbox = sandbox
        self.id, self.labels, self.is_running = sandbox.object_id, labels, True
        self._is_saved = False

    async def start(self, command: str, output: Output) -> _Process:
        return _Process(await self._sandbox.exec.aio("sh", "-c", command, text=False), output)

    async def renew(self, spec: Spec, elapsed_seconds: int) -> None:
        """The shim's being there is what keeps the sandbox from idling."""

    async def resume(self, spec: Spec) -> Sandbox:
        return self

    async def stop(self) -> None:
        if not self._is_saved:
            image = await self._sandbox.snapshot_filesystem.aio()
            await image.publish.aio(f"toolcell-{self.labels[NAME_LABEL]}")
            self._is_saved = True
        await self.destroy()

    async def destroy(self) -> None:
        with contextlib.suppress(exception.NotFoundError):
            await self._sandbox.terminate.aio()


class _Process:
    def __init__(self, process: ContainerProcess[bytes], output: Output) -> None:
        self._process, self._output = process, output

    async def write(self, data: bytes) -> None:
        self._process.stdin.write(data)
        await self._process.stdin.drain.aio()

    async def wait(self) -> None:
        await asyncio.gather(
            _relay(self._process.stdout, self._output.stdout),
            _relay(self._process.stderr, self._output.stderr),
        )


async def _relay(reader: AsyncIterable[bytes], take: Callable[[str], Awaitable[None]]) -> None:
    async for piece in reader:
        await take(piece.decode(errors="replace"))
