"""Compiles lists of C and C++ files into PIC objects, and links them into extension modules."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from shlex import join

from .steps import JOBS, RECIPE, Files, run, write_if_changed
from .toolchain import Toolchain

C_FOLDER = RECIPE / "c"
MODULE_SUFFIX = ".cpython-314-wasm32-wasi.so"

PIC = ["-fPIC", "-fvisibility=hidden", "-DNDEBUG"]
# wasmtime runs only the standard encoding of exceptions, which is not yet clang's default.
STANDARD_EXCEPTIONS = ["-mllvm", "-wasm-use-legacy-eh=false"]
EXCEPTIONS = ["-fwasm-exceptions", *STANDARD_EXCEPTIONS]
SETJMP = ["-mexception-handling", "-mllvm", "-wasm-enable-sjlj", *STANDARD_EXCEPTIONS]

NINJA_RULES = """
rule compile
  command = $compiler -MD -MF $out.d -c $in -o $out
  description = compile $in
  depfile = $out.d
  deps = gcc
"""


def compile_objects(
    toolchain: Toolchain, name: str, sources: Iterable[Path], flags: Sequence[str]
) -> list[Path]:
    """Compiles what is out of date in WORK/build/NAME. The sources' file names must differ."""
    folder = toolchain.work / "build" / name
    objects = {folder / f"{source.name}.o": source for source in sources}
    lines = [f"compiler = {join([str(toolchain.cc), *PIC, '-w', *flags])}", NINJA_RULES]
    lines += [f"build {output.name}: compile {source}" for output, source in objects.items()]
    write_if_changed(folder / "build.ninja", "\n".join([*lines, ""]))
    ninja(toolchain, folder)
    return list(objects)


def ninja(
    toolchain: Toolchain, folder: Path, *targets: str, env: Mapping[str, str] | None = None
) -> None:
    run(toolchain.ninja, "--quiet", "-k0", f"-j{JOBS}", *targets, cwd=folder, env=env)


def includes(*folders: Path) -> list[str]:
    return [f"-I{folder}" for folder in folders]


def link_module(toolchain: Toolchain, name: str, objects: Iterable[Path]) -> Files:
    """Links the module `name`, such as "PIL._imaging", and maps its installed path to the file.

    Only the module's entry point is exported, so the linker drops all that it does not reach.
    """
    *packages, module = name.split(".")
    installed = Path(*packages, module + MODULE_SUFFIX)
    output = toolchain.work / "build/modules" / installed
    inputs = [*objects, toolchain.libc_folder / "libsetjmp.a"]
    toolchain.link_shared(inputs, output, exports=[f"PyInit_{module}"])
    return {installed: output}


def build_module(
    toolchain: Toolchain,
    name: str,
    sources: Iterable[Path],
    flags: Sequence[str],
    libraries: Iterable[Path] = (),
) -> Files:
    flags = [*flags, *includes(toolchain.python_include)]
    objects = compile_objects(toolchain, name, sorted(sources), flags)
    return link_module(toolchain, name, [*objects, *libraries])
