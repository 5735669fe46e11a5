"""Builds the reference BLAS and LAPACK for scipy, from the C that f2c translates them to.

Fortran passes the length of each text as a hidden argument. scipy leaves these out, which
WebAssembly does not allow. So each routine that takes text gets an entry point without them.
"""

import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from . import downloads, fortran, sources
from .compiling import C_FOLDER, compile_objects, includes
from .steps import cached, run, write_if_changed
from .toolchain import Toolchain
from .wasm_imports import imported_names

FOLDERS = ["BLAS/SRC", "SRC", "SRC/DEPRECATED", "INSTALL"]
# `c/lapack` has these, and the routines whose sources are not in the fixed form at all.
WRITTEN_IN_C = {"chla_transtype", "xerbla", "xerbla_array"}
RUNTIME = """
    c_abs c_cos c_div c_exp c_sqrt cabs d_cnjg d_imag d_lg10 d_nint d_sign i_dnnt i_len i_nint
    pow_ci pow_dd pow_di pow_ii pow_ri pow_zi r_cnjg r_imag r_lg10 r_sign s_cat s_cmp s_copy z_abs
    z_cos z_div z_exp z_sqrt
""".split()
# With these, division by zero gives infinity, and joining texts needs no copy.
RUNTIME_FLAGS = ["-DIEEE_COMPLEX_DIVIDE", "-DNO_OVERWRITE"]
DEFINITION = re.compile(r"^(?:/\* [\w ]+ \*/ )?(\w+) (\w+_)\(([^)]*)\)\s*\{", re.M)


def link(toolchain: Toolchain, users: Iterable[Path], output: Path) -> None:
    """Links the routines that the libraries `users` import."""
    root = sources.from_debian(toolchain, "lapack", ["BLAS", "INSTALL", "LICENSE", "SRC"])
    runtime = sources.from_debian(toolchain, "libf2c2")
    files = {file.stem: file for folder in FOLDERS for file in (root / folder).glob("*.f")}
    known = {*files, *(file.stem for file in root.glob("**/*.f90"))}
    imported = {name for user in users for name in imported_names(user)}
    wanted = sorted(name for name in known if f"{name}_" in imported)
    routines = translate_with_callees(toolchain, files, wanted)

    folder = toolchain.work / "build/lapack-c"
    write_if_changed(folder / "f2c.h", (runtime / "f2c.h0").read_text())
    taking_text = sorted(name for name, text in routines.items() if "ftnlen" in parameters(text))
    renames = "".join(f"#define {name}_ {name}_with_lengths\n" for name in taking_text)
    write_if_changed(folder / "renames.h", renames)
    generated = [
        write_if_changed(folder / f"{name}.c", with_entry_point(name, text))
        for name, text in routines.items()
    ]
    flags = ["-fvisibility=default", "-Wno-return-mismatch", *includes(folder)]
    is_blas = {file: "BLAS" in files[file.stem].parts for file in generated}
    support = [*(runtime / f"{name}.c" for name in RUNTIME), *(C_FOLDER / "lapack").glob("*.c")]
    # Nearly all the time is spent in BLAS, and nearly all the bytes are in the rest.
    objects = [
        *compile_objects(toolchain, "blas", filter(is_blas.get, generated), ["-O2", *flags]),
        *compile_objects(
            toolchain, "lapack", (it for it in generated if not is_blas[it]), ["-Os", *flags]
        ),
        *compile_objects(toolchain, "f2c", sorted(support), ["-O2", *flags, *RUNTIME_FLAGS]),
    ]
    toolchain.link_shared(objects, output, exports=[f"{name}_" for name in wanted])


def translate_with_callees(
    toolchain: Toolchain, files: dict[str, Path], wanted: Iterable[str]
) -> dict[str, str]:
    """Returns the C of each routine that is wanted or that one of those calls."""
    package = downloads.debian_package(toolchain.work, "f2c")
    unpacked = cached(
        toolchain.work / "f2c", [package], lambda folder: run("dpkg-deb", "-x", package, folder)
    )
    routines: dict[str, str] = {}
    pending = list(wanted)
    while pending:
        name = pending.pop()
        if name in files and name not in routines and name not in WRITTEN_IN_C:
            routines[name] = translate(unpacked / "usr/bin/f2c", files[name])
            pending += re.findall(r"\b(\w+?)_\(", routines[name])
    return dict(sorted(routines.items()))


def translate(f2c: Path, file: Path) -> str:
    source = fortran.to_fortran_77(file.read_text("latin-1"), file.name[0])
    # Variables go on the stack, as recursion needs, and single precision is not widened.
    done = subprocess.run(
        [f2c, "-a", "-A", "-R", "-w"], input=source, capture_output=True, text=True
    )
    if done.returncode:
        raise ValueError(f"f2c cannot translate {file.name}:\n{done.stderr}")
    # scipy expects gfortran's conventions: one underscore after each name, and no result from a
    # subroutine.
    return done.stdout.replace("__(", "_(").replace("/* Subroutine */ int", "void")


def definition(text: str) -> re.Match[str]:
    return next(DEFINITION.finditer(text))


def parameters(text: str) -> str:
    return definition(text)[3]


def with_entry_point(name: str, text: str) -> str:
    """Adds the entry point for scipy, if the routine takes text. Each such text is one letter."""
    text = f'#include "renames.h"\n{text}'
    result, _, declared = definition(text).groups()
    every = [" ".join(parameter.split()) for parameter in declared.split(",")]
    kept = [parameter for parameter in every if not parameter.startswith("ftnlen")]
    if kept == every:
        return text
    arguments = [re.findall(r"\w+", it)[-1] if it in kept else "1" for it in every]
    call = f"{name}_with_lengths({', '.join(arguments)})"
    return f"{text}\n#undef {name}_\n{result} {name}_({', '.join(kept)}) {{ return {call}; }}\n"
