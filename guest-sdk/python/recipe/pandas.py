"""Builds pandas against the guest's numpy."""

from pathlib import Path

from . import meson, sources
from .steps import Files
from .toolchain import Toolchain


def build(toolchain: Toolchain, numpy_package: Path) -> Files:
    source = sources.from_pypi(toolchain, "pandas")
    return meson.build(toolchain, source, python_path=[numpy_package])
