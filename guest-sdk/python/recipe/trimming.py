"""Chooses which of the packages' files go into the guest."""

import fnmatch
import re
from collections.abc import Iterable

from .steps import Files

# In these patterns, a star also matches a slash.
# numpy's small extension modules for tests stay, so that its suite can run on the real guest.
TESTS = "*/tests/* */conftest.py pandas/pyproject.toml".split()
FOR_OTHER_PLATFORMS = "*-linux-gnu.so *.libs/* bin/* share/*".split()
FOR_DEVELOPERS = """
    *.a *.c *.cpp *.h *.in *.ini *.pc *.pxd *.pxi *.pyc *.pyi *.pyx *.build */py.typed
    numpy/_core/include/* numpy/_pyinstaller/* numpy/random/_examples/*
    matplotlib/sphinxext/* matplotlib/testing/* matplotlib/mpl-data/sample_data/*
    matplotlib/mpl-data/plot_directive/* sympy/*/benchmarks/* sympy/benchmarks/*
""".split()
# These need a screen, a compiler or a package that the guest lacks.
UNUSABLE = """
    matplotlib/backends/*gtk* matplotlib/backends/*qt* matplotlib/backends/*tk*
    matplotlib/backends/*wx* matplotlib/backends/*macosx* matplotlib/backends/*cairo*
    matplotlib/backends/*web* matplotlib/backends/*nbagg* matplotlib/mpl-data/images/*
    sympy/parsing/autolev/* sympy/parsing/latex/_antlr/* isympy.py
""".split()
# pytest needs Pygments only to colour Python and diffs, and matplotlib needs fontTools only to
# embed fonts.
UNNEEDED = """
    pygments/lexers/* fontTools/cu2qu/* fontTools/diff/* fontTools/merge/* fontTools/mtiLib/*
    fontTools/qu2cu/* fontTools/svgLib/* fontTools/ufoLib/* fontTools/varLib/instancer/*
    fontTools/varLib/interpolat* fontTools/voltLib/*
""".split()
LEXERS = [f"pygments/lexers/{name}.py" for name in ("__init__", "_mapping", "diff", "python")]
# A package's name, version and entry points are all that importlib.metadata is asked for.
METADATA = ["*.dist-info/METADATA", "*.dist-info/entry_points.txt", "*.dist-info/top_level.txt"]


def matching(files: Files, patterns: Iterable[str]) -> Files:
    pattern = re.compile("|".join(map(fnmatch.translate, patterns)))
    return {name: file for name, file in files.items() if pattern.match(name.as_posix())}


def shipped(files: Files) -> Files:
    patterns = [*TESTS, *FOR_OTHER_PLATFORMS, *FOR_DEVELOPERS, *UNUSABLE, *UNNEEDED]
    dropped = set(matching(files, [*patterns, "*.dist-info/*"]))
    dropped -= matching(files, [*METADATA, *LEXERS]).keys()
    return {name: file for name, file in files.items() if name not in dropped}
