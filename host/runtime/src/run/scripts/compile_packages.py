"""Compiles the packages in the current directory to bytecode. It runs none of their code."""

import os
import sys

# The packages must not be able to take the place of the modules that are imported here.
sys.path[:] = [folder for folder in sys.path if folder != os.getcwd()]

import compileall  # noqa: E402
import py_compile  # noqa: E402

compileall.compile_dir(
    ".",
    maxlevels=100,
    quiet=2,
    # The folder never changes, and a copy of it has other time stamps.
    invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
)
