import functools
import json
import sys


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def depth(n):
    return 0 if n == 0 else 1 + depth(n - 1)


print(fibonacci(900) % 10**9)
try:
    depth(10**6)
except RecursionError as error:
    print(error)
sys.setrecursionlimit(200_000)
print(depth(100_000), len(str(json.loads("[" * 500 + "]" * 500))))
