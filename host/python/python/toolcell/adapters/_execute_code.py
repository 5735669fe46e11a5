"""The `execute_code` tool, apart from the framework that offers it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from toolcell._result import Image, Result
from toolcell.adapters._cells import Cells, InnerTool, Offer
from toolcell.adapters._script import Script
from toolcell.adapters._sessions import Sessions, private_name

NAME = "execute_code"
_SESSION_NAMES = ("session", "fork_from")
_DEFAULT_MAX_SESSIONS = 16


@dataclasses.dataclass
class Reply:
    """What the model is shown, and a record of the run for the program."""

    text: str
    images: Sequence[Image] = ()
    record: dict[str, Any] = dataclasses.field(default_factory=dict)


class ExecuteCode:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._cells = Cells(options)
        self._sessions = Sessions(options.get("max_sessions") or _DEFAULT_MAX_SESSIONS)

    def offer(self, tools: Sequence[InnerTool], *, has_sessions: bool = True) -> Offer:
        offer = self._cells.offer(tools)
        fields = offer.schema["properties"]
        hidden = () if has_sessions else (*_SESSION_NAMES, "reset")
        shown = {name: dict(field) for name, field in fields.items() if name not in hidden}
        return dataclasses.replace(offer, schema={**offer.schema, "properties": shown})

    def run(self, offer: Offer, conversation: str, arguments: Any, script: Script) -> Reply:
        if mistake := find_mistake(offer, arguments):
            return Reply(f"error: {mistake}")
        with self._request(offer, conversation, arguments) as request, script.running():
            return _reply(offer.cell.run(**request), script, arguments, request)

    async def arun(self, offer: Offer, conversation: str, arguments: Any, script: Script) -> Reply:
        if mistake := find_mistake(offer, arguments):
            return Reply(f"error: {mistake}")
        with self._request(offer, conversation, arguments) as request, script.running():
            return _reply(await offer.cell.arun(**request), script, arguments, request)

    @contextmanager
    def _request(
        self, offer: Offer, conversation: str, arguments: dict[str, Any]
    ) -> Iterator[dict[str, Any]]:
        request = {name: value for name, value in arguments.items() if value is not None}
        with ExitStack() as stack:
            # The parent of a fork comes first, so that making room for the fork does not end it.
            for field in reversed(_SESSION_NAMES):
                if name := request.pop(field, None):
                    request[field] = private_name(conversation, name)
                    stack.enter_context(self._sessions.using(offer.cell, request[field]))
            yield request

    def close(self) -> None:
        self._cells.close()


def find_mistake(offer: Offer, arguments: Any) -> str | None:
    if not isinstance(arguments, dict):
        return 'the arguments must be a JSON object, such as {"code": "print(1)"}'
    # `Cell.run` takes more keywords than a model is offered.
    fields = offer.schema["properties"]
    if unknown := sorted(arguments.keys() - fields.keys()):
        return f"there is no argument {unknown[0]!r}; the arguments are {', '.join(fields)}"
    for field in _SESSION_NAMES:
        if not isinstance(arguments.get(field), str | None):
            return f"{field} must be a string"
    return None


def _reply(
    result: Result, script: Script, arguments: dict[str, Any], request: dict[str, Any]
) -> Reply:
    text = str(result)
    for field in _SESSION_NAMES:
        if field in request:
            text = text.replace(request[field], arguments[field])
    if "NameError" in (result.error or "") and result.session and result.session["is_new"]:
        text += (
            "\nnote: This script was the first of its session, so no variable was set before it."
        )
    direct = sorted(script.direct)
    if direct:
        text += (
            f"\nnote: {', '.join(direct)} cannot be called from a script now, as when a call needs "
            "approval. Make such calls directly, as tools of their own. Do not repeat the calls "
            "that this script has already made."
        )
    record = {"run_id": result.run_id, "status": result.status, "direct": direct}
    return Reply(text, result.images, record)


def direct_in(record: Any) -> list[str]:
    """Returns the tools that an earlier script found it could not call, given its reply's record.

    The record is kept in the conversation's history, so this holds in another process too.
    """
    return list(record.get("direct", ())) if isinstance(record, dict) else []
