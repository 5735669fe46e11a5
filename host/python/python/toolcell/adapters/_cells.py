"""Keeps a cell for each set of tools that an agent has had."""

from __future__ import annotations

import dataclasses
import functools
import json
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from toolcell._cell import Cell
from toolcell._tool import Tool
from toolcell.adapters._script import call_current

# An agent whose tools depend on its user has several sets, but the number must have a bound.
_MAX_CELLS = 16


@dataclasses.dataclass(frozen=True)
class InnerTool:
    """A framework's tool, as a script sees it."""

    name: str
    description: str | None
    input_schema: Mapping[str, Any]
    output_schema: Mapping[str, Any] | None = None


@dataclasses.dataclass(frozen=True)
class Offer:
    """A cell, with the description and schema of its `execute_code`."""

    cell: Cell
    description: str
    schema: dict[str, Any]


class Cells:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = dict(options)
        if "tools" in options:
            raise TypeError("give tools to the agent, or name toolcell's own in only_tools")
        self._read_only = names("read_only", self._options.pop("read_only", ()))
        # The framework's guards do not see toolcell's own tools, so none is granted unasked.
        self._granted = names("only_tools", self._options.pop("only_tools", None) or ())
        self._offers: dict[str, Offer] = {}
        self._lock = threading.Lock()

    def offer(self, tools: Sequence[InnerTool]) -> Offer:
        key = json.dumps([vars(tool) for tool in sorted(tools, key=lambda tool: tool.name)])
        with self._lock:
            offer = self._offers.pop(key) if key in self._offers else self._build(tools)
            self._offers[key] = offer
            if len(self._offers) > _MAX_CELLS:
                # It is not closed, since a script may still be running in it.
                del self._offers[next(iter(self._offers))]
        return offer

    def _build(self, tools: Sequence[InnerTool]) -> Offer:
        declared = [
            Tool(
                functools.partial(call_current, tool.name),
                name=tool.name,
                description=tool.description,
                input_schema={"type": "object", **tool.input_schema},
                output_schema=tool.output_schema,
                read_only=tool.name in self._read_only,
            )
            for tool in tools
        ]
        granted = sorted(self._granted | {tool.name for tool in tools})
        cell = Cell(declared, only_tools=granted, **self._options)
        definition = cell.tool_definition("anthropic")
        return Offer(cell, definition["description"], definition["input_schema"])

    def close(self) -> None:
        with self._lock:
            offers, self._offers = self._offers, {}
        for offer in offers.values():
            offer.cell.close()


def names(option: str, given: Iterable[str]) -> frozenset[str]:
    # A string would be taken as its letters, and the option would then silently match no tool.
    if isinstance(given, str):
        raise TypeError(f"{option} must be a list of names, and not one name")
    return frozenset(given)
