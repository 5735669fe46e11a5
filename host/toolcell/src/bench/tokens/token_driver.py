"""Plays a task for the host. Each run of the session reads one request and prints its answer."""

from __future__ import annotations

import importlib
import inspect
import json
import random
import sys
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

import token_task
from token_task import Moves, Task

TYPES = {str: "string", int: "integer", bool: "boolean"}


def definition(name: str, function: Callable[..., Any]) -> dict[str, Any]:
    types = typing.get_type_hints(function)
    properties: dict[str, dict[str, Any]] = {}
    for parameter in inspect.signature(function).parameters.values():
        if types.get(parameter.name) not in TYPES:
            raise TypeError(f"{name}: {parameter.name} must be declared a str, int or bool")
        properties[parameter.name] = {"type": TYPES[types[parameter.name]]}
        if parameter.default is not parameter.empty:
            properties[parameter.name]["default"] = parameter.default
    required = [key for key, schema in properties.items() if "default" not in schema]
    schema = {"type": "object", "properties": properties, "required": required}
    return {"name": name, "description": inspect.getdoc(function) or "", "schema": schema}


def one_a_turn(moves: Moves) -> Moves:
    try:
        calls = next(moves)
        while True:
            results = []
            for call in calls:
                results += yield [call]
            calls = moves.send(results)
    except StopIteration as end:
        return str(end.value)


def skipping_empty_turns(moves: Moves) -> Moves:
    try:
        calls = next(moves)
        while True:
            calls = moves.send((yield calls) if calls else [])
    except StopIteration as end:
        return str(end.value)


class Driver:
    task: Task
    moves: Moves

    def build(self, items: int, seed: int) -> dict[str, Any]:
        self.task = task = importlib.import_module("task").build(items, random.Random(seed))
        files = sum(path.stat().st_size for path in Path().rglob("*") if path.is_file())
        return {
            "prompt": task.prompt,
            "built_in": task.built_in,
            "tools": [definition(*named) for named in task.tools.items()],
            "writes": task.writes,
            "scales": task.scales,
            "asks_model": task.ask_model is not None,
            "skills": task.skills if task.skill else None,
            "fixture_bytes": files + (len(json.dumps(task.data)) if task.data else 0),
        }

    def begin(self, strategy: str, offered: dict[str, str], system: list[str]) -> dict[str, Any]:
        token_task.offered.update(offered)
        token_task.system.extend(system)
        task = self.task
        chosen = {"code": task.code, "expert": task.expert, "skill": task.skill}.get(strategy)
        play = one_a_turn if strategy == "sequential" else skipping_empty_turns
        self.moves = play((chosen or task.direct)())
        return self.advance(None)

    def go_on(self, results: list[tuple[str, str]]) -> dict[str, Any]:
        for tool, text in results:
            if text.startswith("error: "):
                raise RuntimeError(f"{tool} gave {text}")
        return self.advance(
            [
                json.loads(text) if tool != "execute_code" and text[:1] in "[{" else text
                for tool, text in results
            ]
        )

    def advance(self, results: Any) -> dict[str, Any]:
        try:
            calls = self.moves.send(results)
        except StopIteration as end:
            return {"text": end.value, "calls": []}
        renamed = [(name.replace(".", "__"), arguments) for name, arguments in calls]
        return {"text": "", "calls": renamed}

    def use(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return {"Ok": self.task.tools[tool](**arguments)}
        except Exception as error:
            return {"Err": f"{type(error).__name__}: {error}"}

    def ask_model(self, prompt: str) -> str:
        assert self.task.ask_model
        return self.task.ask_model(prompt)

    def check(self, answer: str) -> bool:
        return bool(self.task.check(answer))


driver = Driver()


def serve() -> None:
    method, arguments = json.load(sys.stdin)
    answer = getattr(driver, method)(**arguments)
    # On the last line, so that a task may print.
    print("\n" + json.dumps(answer))
