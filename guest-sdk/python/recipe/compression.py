"""Builds `_bz2`, `_lzma` and `_zstd`, the standard modules that the guest's libpython lacks."""

from . import libraries, sources
from .compiling import build_module, compile_objects, includes
from .steps import Files
from .toolchain import Toolchain

CPYTHON_FILES = ["Modules/_bz2module.c", "Modules/_lzmamodule.c", "Modules/clinic"]


def build(toolchain: Toolchain) -> Files:
    # No registry that the recipe uses has the source of 3.14, so these two modules are 3.13's.
    modules = sources.from_debian(toolchain, "python3.13", CPYTHON_FILES) / "Modules"
    flags = ["-O2", *includes(toolchain.python_include / "internal")]
    files = build_zstd(toolchain)
    for name, library in ("_bz2", libraries.bzip2(toolchain)), ("_lzma", libraries.lzma(toolchain)):
        source = modules / f"{name}module.c"
        files |= build_module(toolchain, name, [source], [*flags, *library.flags], library.objects)
    return files


def build_zstd(toolchain: Toolchain) -> Files:
    root = sources.from_pypi(toolchain, "backports.zstd") / "src/c"
    zstd = root / "zstd/lib"
    parts = ["common", "compress", "decompress", "dictBuilder"]
    files = sorted(file for part in parts for file in (zstd / part).glob("*.c"))
    library = compile_objects(toolchain, "zstd", files, ["-Os", "-DZSTD_NO_INLINE"])
    flags = ["-O2", *includes(zstd, root / "compat", root / "pythoncapi-compat")]
    flags += includes(root / "compression_zstd", toolchain.python_include / "internal")
    return build_module(toolchain, "_zstd", root.glob("compression_zstd/*.c"), flags, library)
