"""Builds the extension modules of matplotlib, contourpy and kiwisolver, and the list of fonts.

Their Python files come from their wheels.
"""

import os
from pathlib import Path

from . import downloads, libcxx, libraries, sources
from .compiling import build_module, compile_objects, includes
from .libraries import Library
from .steps import Files, cached, run
from .toolchain import Toolchain

AGG = """
    bezier_arc curves image_filters trans_affine vcgen_contour vcgen_dash vcgen_stroke
    vpgen_segmentator
""".split()
# Only the modules that draw are optimised for speed. Most of the rest is pybind11's glue.
FAST, SMALL = "-O2", "-Os"


def build(toolchain: Toolchain) -> Files:
    tools = downloads.wheels(toolchain.work, toolchain.python, "build-tools")
    flags = ["-std=c++17", *libcxx.cxx_flags(toolchain)]
    flags += includes(tools / "pybind11/include", tools / "cppy/include")
    return {
        **build_matplotlib(toolchain, flags),
        **build_contourpy(toolchain, flags),
        **build_kiwisolver(toolchain, flags),
        Path("matplotlib/mpl-data/fontlist.json"): list_fonts(toolchain),
    }


def build_matplotlib(toolchain: Toolchain, flags: list[str]) -> Files:
    root = sources.from_pypi(toolchain, "matplotlib")
    agg_root = root / "extern/agg24-svn"
    flags = [*flags, '-DFREETYPE_BUILD_TYPE="system"', *includes(agg_root / "include")]
    agg_files = [agg_root / f"src/agg_{name}.cpp" for name in AGG]
    agg = Library(compile_objects(toolchain, "agg", agg_files, [FAST, *flags]), [])
    files: Files = {}
    for name, level, library, stems in [
        ("backends._backend_agg", FAST, agg, ["_backend_agg", "_backend_agg_wrapper"]),
        ("_image", FAST, agg, ["_image_wrapper", "py_converters"]),
        ("_path", FAST, agg, ["_path_wrapper"]),
        ("_c_internal_utils", SMALL, Library([], []), ["_c_internal_utils"]),
        ("_qhull", SMALL, libraries.qhull(toolchain), ["_qhull_wrapper"]),
        ("_tri", SMALL, Library([], []), ["tri/_tri", "tri/_tri_wrapper"]),
        ("ft2font", SMALL, libraries.raqm(toolchain), ["ft2font", "ft2font_wrapper"]),
    ]:
        own = [root / f"src/{stem}.cpp" for stem in stems]
        module_flags = [level, *flags, *library.flags]
        files |= build_module(toolchain, f"matplotlib.{name}", own, module_flags, library.objects)
    return files


def build_contourpy(toolchain: Toolchain, flags: list[str]) -> Files:
    root = sources.from_pypi(toolchain, "contourpy")
    flags = [SMALL, *flags, f"-DCONTOURPY_VERSION={downloads.pin('pypi', 'contourpy')['version']}"]
    return build_module(toolchain, "contourpy._contourpy", root.glob("src/*.cpp"), flags)


def build_kiwisolver(toolchain: Toolchain, flags: list[str]) -> Files:
    root = sources.from_pypi(toolchain, "kiwisolver")
    flags = [SMALL, *flags, *includes(root)]
    return build_module(toolchain, "kiwisolver._cext", root.glob("py/src/*.cpp"), flags)


def list_fonts(toolchain: Toolchain) -> Path:
    """Has the native matplotlib index the bundled fonts, which each run would otherwise do."""
    work = toolchain.work

    def index(folder: Path) -> None:
        names = ["wheels", "native-numpy"]
        packages = [downloads.wheels(work, toolchain.python, name) for name in names]
        env = {
            "PYTHONPATH": os.pathsep.join(map(str, packages)),
            "MPLCONFIGDIR": str(folder),
            "MPL_IGNORE_SYSTEM_FONTS": "1",
        }
        run(toolchain.python, "-B", "-c", "import matplotlib.font_manager", cwd=folder, env=env)

    return next(cached(work / "build/fonts", [downloads.PINS / "wheels.txt"], index).glob("*.json"))
