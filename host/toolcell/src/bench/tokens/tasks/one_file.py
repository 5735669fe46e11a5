"""Read one short file."""

import re
from random import Random

from token_task import Moves, Task, call, naming, script, write


def build(items: int, rng: Random) -> Task:
    version = f"2.{rng.randrange(20)}.{rng.randrange(10)}"
    write("pyproject.toml", f'[project]\nname = "shop"\nversion = "{version}"\n')
    return Task(
        "Which version does pyproject.toml give?",
        check=naming([version]),
        built_in=["read_file"],
        scales=False,
        direct=direct,
        code=code,
    )


def answer(text: str) -> str:
    return "It gives {}.".format(*re.findall(r'version = "(.*)"', text))


def direct() -> Moves:
    [file] = yield [call("read_file", path="pyproject.toml")]
    return answer(file["content"])


def code() -> Moves:
    [printed] = yield script('print(open("pyproject.toml").read())')
    return answer(printed)
