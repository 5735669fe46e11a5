"""Builds the two libraries that go with CPython's own: the C library, and `../interpreter/`."""

import shutil
from pathlib import Path

from .steps import RECIPE, cached, output_of, run
from .toolchain import Toolchain

SOURCES = RECIPE.parent / "interpreter"
# This is the size of a native thread's stack, so that recursion goes as deep as it does there.
STACK_BYTES = 8 << 20
ADDITIONS = [f"libwasi-emulated-{name}.a" for name in ("getpid", "mman", "pthread", "signal")]


def link_c_library(toolchain: Toolchain) -> Path:
    """Links all of the C library into a module, whose stack and data start at address zero."""
    plain = toolchain.libc_folder / "libc.a"
    long_double = toolchain.libc_folder / "libc-printscan-long-double.a"
    additions = [toolchain.libc_folder / name for name in ADDITIONS]

    def link(folder: Path) -> None:
        # numpy needs the versions of `printf` and `strtold` that know `long double`.
        replaced = output_of(toolchain.ar, "t", long_double).replace(".long-double", "").split()
        rest = shutil.copy(plain, folder)
        run(toolchain.ar, "d", rest, *replaced)
        run(
            *(toolchain.wasm_ld, "--no-entry", "--export-all", "--import-undefined"),
            *("--strip-debug", "--fatal-warnings"),
            # A stack that overflows then traps at address zero, and overwrites nothing.
            *("--stack-first", "-z", f"stack-size={STACK_BYTES}"),
            *("--whole-archive", rest, long_double, *additions, "--no-whole-archive"),
            *(toolchain.builtins, "-o", folder / "libc.wasm"),
        )

    return cached(toolchain.work / "libc", [Path(__file__), plain], link) / "libc.wasm"


def compile_own_code(toolchain: Toolchain) -> Path:
    def compile_all(folder: Path) -> None:
        run(
            *(
                toolchain.cc,
                "-std=gnu23",
                "-O3",
                "-flto",
                "-fPIC",
                "-fvisibility=default",
                "-DNDEBUG",
            ),
            *("-Wall", "-Werror", "-isystem", toolchain.python_include),
            "-c",
            *sorted(SOURCES.glob("*.c")),
            cwd=folder,
        )
        toolchain.link_shared(sorted(folder.glob("*.o")), folder / "libtoolcell.so")

    inputs = [Path(__file__), toolchain.cc, *sorted(SOURCES.iterdir())]
    return cached(toolchain.work / "interpreter", inputs, compile_all) / "libtoolcell.so"
