"""Builds everything that the guest has beyond the interpreter and its standard library."""

from pathlib import Path

from . import (
    compression,
    lapack,
    libcxx,
    matplotlib,
    numpy,
    pandas,
    pillow,
    scipy,
    sources,
    trimming,
)
from .compiling import MODULE_SUFFIX
from .steps import mirror, tree_of
from .toolchain import Toolchain


def build(toolchain: Toolchain) -> Path:
    """Fills these places in the scratch folder, and returns the first.

    - `site`: the site-packages folder.
    - `lib-dynload`: extension modules of the standard library.
    - `lib/libc++.so`: what the extension modules import besides libc and libpython.
    - `lib/liblapack.so`: what those of scipy import as well.
    """
    work = toolchain.work
    mirror(compression.build(toolchain), work / "lib-dynload")

    compiled = numpy.build(toolchain)
    numpy_headers = numpy.build_time_package(toolchain, compiled)
    compiled |= pandas.build(toolchain, numpy_headers) | scipy.build(toolchain, numpy_headers)
    files = tree_of(sources.from_wheels(toolchain)) | compiled
    files |= pillow.build(toolchain) | matplotlib.build(toolchain)

    modules = [file for name, file in files.items() if name.name.endswith(MODULE_SUFFIX)]
    libcxx.link(toolchain, numpy.shared_objects(toolchain), modules, work / "lib/libc++.so")
    lapack.link(toolchain, modules, work / "lib/liblapack.so")
    return mirror(trimming.shipped(files), work / "site")
