"""Cross-compiles a package that builds with meson. meson compiles, and the recipe links."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import downloads, libcxx
from .compiling import PIC, link_module, ninja
from .steps import Files, cached, output_of, run, tree_of
from .toolchain import Toolchain, write_wrapper

CROSS_FILE = """
[binaries]
c = '{c}'
cpp = '{cpp}'
ar = '{toolchain.ar}'
python = '{toolchain.python}'
pkg-config = 'false'

[host_machine]
system = 'wasi'
cpu_family = 'wasm32'
cpu = 'wasm32'
endian = 'little'

[properties]
needs_exe_wrapper = true
longdouble_format = 'IEEE_QUAD_LE'
"""
OPTIONS = ["-Dbuildtype=plain", "-Doptimization=2", "-Db_ndebug=true", "-Dwarning_level=0"]
# Cython would otherwise decompress each module's strings at every import.
CYTHON_FLAGS = ["-DCYTHON_COMPRESS_STRINGS=0"]


def build(
    toolchain: Toolchain,
    source: Path,
    *,
    options: Sequence[str] = (),
    flags: Sequence[str] = (),
    python_path: Sequence[Path] = (),
    skipped_modules: Sequence[str] = (),
) -> Files:
    """Returns every file that the package would install, and its metadata."""
    work, name = toolchain.work, source.name
    folder = work / "build" / name
    tools = downloads.wheels(work, toolchain.python, "build-tools")
    programs = [packages / "bin" for packages in (tools, *python_path)]
    path = [*programs, toolchain.python.parent, os.environ["PATH"]]
    env = {
        "PATH": os.pathsep.join(map(str, path)),
        "PYTHONPATH": os.pathsep.join(map(str, [tools, *python_path])),
        "PYTHONPYCACHEPREFIX": str(work / "build/bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    cc: list[str | Path] = [toolchain.cc, *PIC, *CYTHON_FLAGS, *flags]
    c = write_wrapper(work / f"bin/{name}-cc", cc)
    cpp = write_wrapper(work / f"bin/{name}-c++", [*cc, *libcxx.cxx_flags(toolchain)])
    cross_file = CROSS_FILE.format(c=c, cpp=cpp, toolchain=toolchain)

    def configure(folder: Path) -> None:
        meson = downloads.sdist(work, toolchain.python, "numpy") / "vendored-meson/meson/meson.py"
        (folder / "cross.ini").write_text(cross_file)
        setup = ["setup", "--wrap-mode=nodownload", f"--cross-file={folder}/cross.ini"]
        run(toolchain.python, meson, *setup, *OPTIONS, *options, folder, source, env=env)

    build_tools = downloads.PINS / "build-tools.txt"
    cached(folder, [cross_file, toolchain.cc, c, cpp, build_tools, *OPTIONS, *options], configure)

    files = metadata(source)
    modules, targets = {}, []
    for installed, origin in install_plan(folder):
        if origin.suffix == ".so":
            module = ".".join([*installed.parent.parts, installed.name.partition(".")[0]])
            if module not in skipped_modules:
                modules[module] = list(link_inputs(toolchain, folder, origin.relative_to(folder)))
                targets += modules[module]
        elif origin.is_dir():
            files |= {installed / part: file for part, file in tree_of(origin).items()}
        else:
            files[installed] = origin
            if origin.is_relative_to(folder) and not origin.exists():
                targets.append(str(origin.relative_to(folder)))
    ninja(toolchain, folder, *targets, env=env)
    for module, inputs in modules.items():
        files |= link_module(toolchain, module, [folder / file for file in inputs])
    return files


def metadata(source: Path) -> Files:
    version = downloads.pin("pypi", source.name)["version"]
    return {Path(f"{source.name}-{version}.dist-info/METADATA"): source / "PKG-INFO"}


def install_plan(folder: Path) -> Iterator[tuple[Path, Path]]:
    """Yields each path under site-packages, and the file or folder that is installed there."""
    plan = json.loads((folder / "meson-info/intro-install_plan.json").read_text())
    for group in plan.values():
        for origin, entry in group.items():
            root, _, installed = entry["destination"].partition("/")
            if root in ("{py_platlib}", "{py_purelib}"):
                yield Path(installed), Path(origin)


def link_inputs(toolchain: Toolchain, folder: Path, target: Path) -> Iterator[str]:
    for word in output_of(toolchain.ninja, "-C", folder, "-t", "query", target).split():
        if word.endswith((".o", ".a")):
            yield word
