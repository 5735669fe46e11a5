"""Gives the answers of a 64-bit Python where sizes and indexes matter, although they have 32 bits.

`interpreter/sizes.c` does the rest, and calls the functions here for the rare cases.
"""

from __future__ import annotations

import array
import builtins
import collections.abc
import math
import operator
import struct
import sys
from collections.abc import Callable
from typing import Any

import _toolcell as host

_HASH_MODULUS = 2**61 - 1
_HASH_OF_INFINITY = 314159


def _bisect(a: Any, lo: int, hi: int | None, is_before: Callable[[Any], Any]) -> int:
    """Returns the first index whose item `is_before` is false for."""
    lo = operator.index(lo)
    if lo < 0:
        raise ValueError("lo must be non-negative")
    hi = len(a) if hi is None or hi == -1 else operator.index(hi)
    while lo < hi:
        middle = (lo + hi) // 2
        lo, hi = (middle + 1, hi) if is_before(a[middle]) else (lo, middle)
    return lo


def bisect_left(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> int:
    return _bisect(a, lo, hi, lambda item: (item if key is None else key(item)) < x)


def bisect_right(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> int:
    return _bisect(a, lo, hi, lambda item: not x < (item if key is None else key(item)))


def insort_left(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> None:
    index = bisect_left(a, x if key is None else key(x), lo, hi, key=key)
    a.insert(index, x)


def insort_right(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> None:
    index = bisect_right(a, x if key is None else key(x), lo, hi, key=key)
    a.insert(index, x)


def seed_of_float(number: float) -> int:
    """Returns the hash that a float has in a 64-bit Python, as an unsigned number."""
    if math.isnan(number):
        return hash(number)
    if math.isinf(number):
        magnitude = _HASH_OF_INFINITY
    else:
        numerator, denominator = abs(number).as_integer_ratio()
        magnitude = numerator * pow(denominator, -1, _HASH_MODULUS) % _HASH_MODULUS
    signed = -magnitude if number < 0 else magnitude
    return (-2 if signed == -1 else signed) % 2**64


def install() -> None:
    # Scripts use `sys.maxsize` as infinity, which the largest 32-bit size is not.
    vars(sys)["maxsize"] = 2**63 - 1
    host.len.__module__ = "builtins"
    vars(builtins)["len"] = host.len
    # The original takes the width of a hash from `sys.maxsize`.
    collections.abc.Set._hash = lambda self: hash(frozenset(self))  # type: ignore[method-assign]

    for narrow, wide in zip("lnLNP", "qqQQQ", strict=True):
        host.redefine_struct_code(struct.Struct(narrow), struct.Struct(wide))
    vars(struct)["_clearcache"]()
    for narrow, wide in zip("lL", "qQ", strict=True):
        host.redefine_array_code(array.array(narrow), array.array(wide))
