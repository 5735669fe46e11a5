import enum
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple, get_type_hints


class Level(enum.IntFlag):
    READ = enum.auto()
    WRITE = enum.auto()


@dataclass(frozen=True, order=True, slots=True)
class User:
    name: str
    levels: list[Level] = field(default_factory=list)


class Pair[T](NamedTuple):
    left: T


print(asdict(replace(User("a"), levels=[Level.READ | Level.WRITE])), get_type_hints(User), Pair(1))
