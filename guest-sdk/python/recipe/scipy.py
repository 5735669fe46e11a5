"""Builds scipy against the guest's numpy. BLAS and LAPACK are a library of their own."""

from pathlib import Path

from . import downloads, meson, sources
from .compiling import SETJMP, includes
from .steps import Files, mirror, tree_of
from .toolchain import Toolchain

OPTIONS = [
    "-Dblas=reference",
    "-Dlapack=reference",
    "-Duse-pythran=false",
    # This leaves out only `scipy.odr`, which is deprecated.
    "-D_without-fortran=true",
    # scipy is the largest package by far, and all the guests have to stay small.
    "-Doptimization=s",
]


def build(toolchain: Toolchain, numpy_headers: Path) -> Files:
    work = toolchain.work
    tools = downloads.wheels(work, toolchain.python, "build-tools")
    # The build runs f2py, so it needs a numpy that works here, but with the guest's headers.
    files = tree_of(downloads.wheels(work, toolchain.python, "native-numpy"))
    files |= {name: file for name, file in tree_of(numpy_headers).items() if name.suffix != ".py"}
    return meson.build(
        toolchain,
        sources.from_pypi(toolchain, "scipy"),
        options=OPTIONS,
        flags=["-w", *SETJMP, *includes(tools / "pybind11/include")],
        python_path=[mirror(files, work / "build/numpy-with-f2py")],
        # This module for tests sets the rounding mode, which WebAssembly does not have.
        skipped_modules=["scipy.special._test_internal"],
    )
