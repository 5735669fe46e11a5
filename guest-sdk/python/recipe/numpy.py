"""Builds numpy, without BLAS."""

from pathlib import Path

from . import meson, sources
from .compiling import C_FOLDER, compile_objects, includes
from .steps import Files, mirror, write_if_changed
from .toolchain import Toolchain

OPTIONS = [
    "-Dblas=none",
    "-Dlapack=none",
    "-Ddisable-threading=true",
    # numpy has no SIMD kernels of its own for wasm, and clang vectorises the plain loops.
    "-Ddisable-optimization=true",
    "-Ddisable-highway=true",
]
BUILD_TIME_MODULE = """
def get_include():
    return __path__[0] + "/_core/include"
"""


def build(toolchain: Toolchain) -> Files:
    files = meson.build(
        toolchain,
        sources.from_pypi(toolchain, "numpy"),
        options=OPTIONS,
        flags=includes(C_FOLDER / "numpy"),
        skipped_modules=["numpy._core._simd"],
    )
    # np.show_config() would otherwise print the folder in which the guest was built.
    config = Path("numpy/__config__.py")
    text = files[config].read_text().replace(str(toolchain.work), ".")
    return files | {config: write_if_changed(toolchain.work / "build/numpy-config.py", text)}


def shared_objects(toolchain: Toolchain) -> list[Path]:
    """Returns what numpy's modules share, which must be linked into libc++.so."""
    flags = C_FOLDER / "numpy/soft_float_flags.c"
    return compile_objects(toolchain, "numpy-shared", [flags], [])


def build_time_package(toolchain: Toolchain, numpy: Files) -> Path:
    """Returns a folder for PYTHONPATH, in which other builds find the guest's numpy headers."""
    files = {name: file for name, file in numpy.items() if name.suffix in (".h", ".pxd")}
    module = write_if_changed(toolchain.work / "build/numpy-init.py", BUILD_TIME_MODULE)
    files[Path("numpy/__init__.py")] = module
    return mirror(files, toolchain.work / "build/numpy-headers")
