"""What a task of `toolcell bench tokens` is made of.

A task is a file with `build(items, rng) -> Task`. It runs in a sandbox of its own, whose current
directory is the agent's workspace.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Call = tuple[str, dict[str, Any]]
# A scripted model: it yields a turn's calls, is sent their results, and returns its answer.
Moves = Generator[list[Call], list[Any], str]

# The names and descriptions of the tools that the model is offered, once the agent has started.
offered: dict[str, str] = {}
# The layers of its system prompt.
system: list[str] = []


@dataclass
class Task:
    prompt: str
    # Whether an answer, and what the workspace then holds, is right.
    check: Callable[[str], bool]
    # The obvious calls. They are played both as given and one a turn.
    direct: Callable[[], Moves]
    code: Callable[[], Moves]
    # The cheapest direct calls, if there are better ones than the obvious.
    expert: Callable[[], Moves] | None = None
    # The built-in tools that it grants, such as read_file.
    built_in: list[str] = field(default_factory=list)
    # Its own tools by name: functions with a docstring and parameters of type str, int or bool.
    tools: dict[str, Callable[..., Any]] = field(default_factory=dict)
    # What those serve, to report its size.
    data: Any = None
    writes: bool = False
    # False if it is the same at every size.
    scales: bool = True
    # The reply to each prompt that a script gives to `ask_model`. With it, scripts get that tool.
    ask_model: Callable[[str], str] | None = None
    # The files of skills that an earlier conversation has saved, by their paths under `skills/`.
    skills: dict[str, str] = field(default_factory=dict)
    # The moves of a model that has those skills. No other strategy is told of them.
    skill: Callable[[], Moves] | None = None


def call(tool: str, /, **arguments: Any) -> Call:
    return tool, arguments


def script(code: str) -> list[Call]:
    """A turn that runs a script. Its result is what the script printed."""
    return [call("execute_code", code=code.strip())]


def write(path: str, text: str) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def naming(wanted: Iterable[object], among: Iterable[object] = ()) -> Callable[[str], bool]:
    """A check that an answer names all that are wanted, and no other of `among`."""
    words = {str(word) for word in wanted}
    candidates = words | {str(word) for word in among}

    def check(answer: str) -> bool:
        plain = re.sub(r"(?<=\d),(?=\d{3}\b)", "", answer)
        return words == candidates & set(re.findall(r"\w+(?:-\w+|\.\d+)*", plain))

    return check
