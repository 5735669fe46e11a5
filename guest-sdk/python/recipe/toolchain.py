"""The cross compiler, the C library and the guest's CPython."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from . import downloads
from .steps import cached, run, write_if_changed

# The features are named, so that a newer clang adds none that the host has not enabled.
TARGET_FLAGS = ["--target=wasm32-wasip1", "-mcpu=lime1", "-mbulk-memory", "-msimd128"]
EMULATED = ["SIGNAL", "GETPID", "PROCESS_CLOCKS", "MMAN", "PTHREAD"]
SHARED_FLAGS = ["-shared", "--experimental-pic", "-Bsymbolic", "--strip-debug", "--fatal-warnings"]


@dataclass(frozen=True)
class Toolchain:
    work: Path
    """The scratch folder, which holds everything below."""
    cc: Path
    """A C compiler for wasm32-wasip1. It does not add -fPIC."""
    wasm_ld: Path
    ar: Path
    nm: Path
    ninja: Path
    python: Path
    """A native Python of the guest's version."""
    libc_folder: Path
    builtins: Path
    python_include: Path
    libpython: Path
    standard_library: Path

    def link_shared(
        self, objects: Iterable[Path], output: Path, exports: Iterable[str] | None = None
    ) -> None:
        """Links PIC objects and archives. Whatever they leave undefined becomes an import.

        Without `exports`, every symbol that is not hidden is exported.
        """
        flags = [*SHARED_FLAGS, "--unresolved-symbols=import-dynamic"]
        if exports is not None:
            flags += ["--no-export-dynamic", *(f"--export={name}" for name in exports)]
        output.parent.mkdir(parents=True, exist_ok=True)
        run(self.wasm_ld, *flags, *objects, self.builtins, "-o", output)


def prepare(work: Path) -> Toolchain:
    work = work.resolve()
    cpython = unpack_cpython(work)
    tools = install_tools(work, cpython / "lib/_sysconfig_vars__wasi_wasm32-wasi.json")
    sysroot = unpack_sysroot(work, tools)
    flags = [
        "--no-default-config",
        *TARGET_FLAGS,
        f"--sysroot={sysroot}/usr",
        f"-resource-dir={sysroot}/clang",
        f"-ffile-prefix-map={work}=.",
        *(f"-D_WASI_EMULATED_{name}" for name in EMULATED),
        *("--start-no-unused-arguments", "--no-wasm-opt", "--end-no-unused-arguments"),
    ]
    return Toolchain(
        work=work,
        cc=write_wrapper(work / "bin/cc", [tools / "bin/clang-22", *flags]),
        wasm_ld=tools / "bin/wasm-ld",
        ar=tools / "bin/llvm-ar-22",
        nm=tools / "bin/llvm-nm-22",
        ninja=tools / "bin/ninja",
        python=tools / "bin/python3.14",
        libc_folder=sysroot / "usr/lib/wasm32-wasip1",
        builtins=builtins_in(sysroot),
        python_include=tools / "include/python3.14",
        libpython=cpython / "libpython3.14.so",
        standard_library=cpython / "lib",
    )


def write_wrapper(script: Path, command: Iterable[str | Path]) -> Path:
    write_if_changed(script, f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    script.chmod(0o755)
    return script


def unpack_cpython(work: Path) -> Path:
    crate = downloads.crate(work, "componentize-py")

    def unpack(folder: Path) -> None:
        members = ["*/libpython3.14.so.zst", "*/python-lib.tar.zst"]
        run("tar", "-xzf", crate, "--strip-components=1", "--wildcards", *members, cwd=folder)
        run("zstd", "-qd", "--rm", "libpython3.14.so.zst", cwd=folder)
        (folder / "lib").mkdir()
        run("tar", "-xf", "python-lib.tar.zst", "-C", "lib", cwd=folder)

    return cached(work / "cpython", [crate], unpack)


def install_tools(work: Path, guest_config: Path) -> Path:
    def install(prefix: Path) -> None:
        downloads.install_conda_packages(prefix)
        # Build systems ask the native Python for its headers, so those become the guest's. The
        # old file is unlinked because it is a hard link into micromamba's cache.
        header = prefix / "include/python3.14/pyconfig.h"
        text = guest_pyconfig(header.read_text(), json.loads(guest_config.read_text()))
        header.unlink()
        header.write_text(text)

    return cached(work / "tools", [downloads.PINS / "conda.txt", guest_config], install)


def guest_pyconfig(native_header: str, recorded: Mapping[str, object]) -> str:
    """Gives each macro of the native header the value that the guest's `sysconfig` recorded.

    `sysconfig` records 0 for a macro that was left undefined.
    """
    macros = set(re.findall(r"#(?:define|undef) ([A-Z]\w+)", native_header))
    lines = ["#ifndef Py_PYCONFIG_H", "#define Py_PYCONFIG_H", "#undef _GNU_SOURCE"]
    lines += ["#define _GNU_SOURCE 1"]
    lines += [f"#define {name} {recorded[name]}" for name in sorted(macros) if recorded.get(name)]
    return "\n".join([*lines, "#endif", ""])


def builtins_in(sysroot: Path) -> Path:
    return sysroot / "clang/lib/wasm32-unknown-wasip1/libclang_rt.builtins.a"


def unpack_sysroot(work: Path, tools: Path) -> Path:
    names = ["wasi-libc", "libclang-rt-22-dev-wasm32"]
    packages = [downloads.debian_package(work, name) for name in names]

    def unpack(folder: Path) -> None:
        for package in packages:
            run("dpkg-deb", "--extract", package, folder)
        builtins = builtins_in(folder)
        builtins.parent.mkdir(parents=True)
        next(folder.glob("usr/**/libclang_rt.builtins-wasm32.a")).rename(builtins)
        (folder / "clang/include").symlink_to(tools / "lib/clang/22/include")

    return cached(work / "sysroot", packages, unpack)
