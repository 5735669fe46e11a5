"""Gives each sandbox its own random numbers, although all start from one snapshot."""

from __future__ import annotations

import contextlib
import os
import random
import sys
from collections.abc import Iterator
from typing import Any

# The generators in the snapshot that seeded themselves, such as that of sympy.
_generators: list[random.Random] = []


@contextlib.contextmanager
def noting_new_generators() -> Iterator[None]:
    """Remembers each generator that is made without a seed inside the `with` block."""
    plain_init = random.Random.__init__

    def init(generator: random.Random, x: Any = None) -> None:
        plain_init(generator, x)
        if x is None:
            _generators.append(generator)

    random.Random.__init__ = init  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        random.Random.__init__ = plain_init  # type: ignore[method-assign]


def reseed() -> None:
    # This one has to come first, so that it gets the same numbers when a run is replayed.
    random.seed()
    for generator in _generators:
        generator.seed()
    if "numpy.random" in sys.modules:
        numpy = sys.modules["numpy"]
        # An array seeds the generator directly, which is far quicker than numpy's own default.
        numpy.random.seed(numpy.frombuffer(os.urandom(32), numpy.uint32))
