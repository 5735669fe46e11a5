import copy
import functools
import json
import pickle
import sys

sys.setrecursionlimit(10**6)


@functools.cache
def ways(steps):
    return 1 if steps < 2 else (ways(steps - 1) + ways(steps - 2)) % 1_000_000_007


def depth(levels):
    return levels and depth(levels - 1) + 1


def through_builtin(levels):
    return levels and max(through_builtin(levels - 1) for _ in "x") + 1


def nested(levels):
    return functools.reduce(lambda inner, _: [inner], range(levels), [])


class Node:
    def __init__(self, following):
        self.following = following


print(ways(7000), depth(500_000), through_builtin(5000))

head = None
for _ in range(1_000_000):
    head = Node(head)
del head
print("freed")

operations = {
    "repr": lambda value: len(repr(value)),
    "json": lambda value: len(json.dumps(value)),
    "pickle": lambda value: len(pickle.dumps(value)),
    "compare": lambda value: value == [value[0]] and value != value[0],
}
for levels in (10_000, 1_000_000):
    value = nested(levels)
    for name, operation in operations.items():
        try:
            print(levels, name, operation(value))
        except RecursionError:
            print(levels, name, "RecursionError")

print(len(repr(copy.deepcopy(nested(10_000)))), len(json.loads("[" * 10_000 + "]" * 10_000)))
try:
    json.loads("[" * 1_000_000)
except RecursionError:
    print("loads RecursionError")
