"""Carries out the host's request: to serve one sandbox, or to list or end those with a label."""

from __future__ import annotations

import asyncio
import importlib
import importlib.metadata
import json
import os
import shlex
import sys
from typing import Any, NoReturn

from toolcell_hosted.host import Host, Messages
from toolcell_hosted.lifecycle import Lifecycle
from toolcell_hosted.maker import (
    ID_LABEL,
    LABEL,
    LABEL_VALUE,
    NAME_LABEL,
    Failure,
    Listed,
    Maker,
    Spec,
)

_REQUEST_SECONDS = 120
_FLUSH_SECONDS = 5


def main(request: dict[str, Any]) -> NoReturn:
    maker = request["maker"]
    host, messages = Host(), Messages(maker["title"], maker["key_variables"])
    try:
        _check_sdk(maker)
        adapter = importlib.import_module(f"toolcell_hosted.{maker['name']}").Adapter
        messages.refusal = adapter.refusal
        # Unlike `asyncio.run`, this does not wait for the tasks that an SDK leaves running.
        asyncio.new_event_loop().run_until_complete(_act(adapter, request, host, messages))
    except Exception as error:
        messages.tell(messages.explain(error))
        os._exit(1)
    os._exit(0)


def _check_sdk(maker: dict[str, Any]) -> None:
    """Refuses any other version than the pinned one, which might ignore "no network"."""
    try:
        installed = importlib.metadata.version(maker["sdk"])
    except importlib.metadata.PackageNotFoundError:
        installed = None
    if installed != maker["sdk_version"]:
        wanted = f"{maker['sdk']}=={maker['sdk_version']}"
        has = f"has version {installed}" if installed else "does not have it"
        raise Failure(
            f"it needs {maker['title']}'s SDK, {wanted}, and {sys.executable} {has}; run "
            f"`{shlex.quote(sys.executable)} -m pip install {wanted}`, or name another Python "
            "with --sdk-python"
        )


async def _act(
    adapter: type[Maker], request: dict[str, Any], host: Host, messages: Messages
) -> None:
    maker, action = adapter(), request["action"]
    if action["kind"] == "serve":
        await host.connect()
        await Lifecycle(maker, Spec(**action["spec"]), host, messages).run(action["lock_folder"])
        messages.close()
        # The last of the sandbox's output may still be on its way to the host.
        host.writer.close()
        await asyncio.wait(
            [asyncio.ensure_future(host.writer.wait_closed())], timeout=_FLUSH_SECONDS
        )
        return
    label = (NAME_LABEL, action["name"]) if action["kind"] == "remove" else (LABEL, LABEL_VALUE)
    sandboxes = await asyncio.wait_for(maker.find(*label), _REQUEST_SECONDS)
    if action["kind"] == "reap":
        sandboxes = [sandbox for sandbox in sandboxes if _is_reaped(sandbox, action["only"])]
    if action["kind"] != "list":
        await _end_all(sandboxes, keeps_disks=action["kind"] == "reap")
    with open(host.stdout_fd, "w") as stdout:
        json.dump([_describe(sandbox) for sandbox in sandboxes], stdout)


def _is_reaped(sandbox: Listed, only: list[str] | None) -> bool:
    names = {sandbox.id, sandbox.labels.get(ID_LABEL), sandbox.labels.get(NAME_LABEL)}
    is_at_rest = NAME_LABEL in sandbox.labels and not sandbox.is_running
    return not is_at_rest and (only is None or not names.isdisjoint(only))


async def _end_all(sandboxes: list[Listed], keeps_disks: bool) -> None:
    """Tries every sandbox before it reports a failure, so that one cannot keep the rest running."""
    failures = []
    for sandbox in sandboxes:
        end = sandbox.stop if keeps_disks and NAME_LABEL in sandbox.labels else sandbox.destroy
        try:
            await asyncio.wait_for(end(), _REQUEST_SECONDS)
        except Exception as error:
            failures.append((sandbox.id, error))
    if failures:
        raise Failure(f"{', '.join(id for id, _ in failures)} could not be ended") from failures[0][
            1
        ]


def _describe(sandbox: Listed) -> dict[str, object]:
    name = sandbox.labels.get(NAME_LABEL)
    return {"id": sandbox.id, "name": name, "is_running": sandbox.is_running}
