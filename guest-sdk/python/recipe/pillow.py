"""Builds Pillow's extension modules. Its Python files come from its wheel."""

from . import downloads, libraries, sources
from .compiling import SETJMP, build_module, includes
from .steps import Files
from .toolchain import Toolchain

CORE = "_imaging decode display encode map outline path"


def build(toolchain: Toolchain) -> Files:
    root = sources.from_pypi(toolchain, "pillow") / "src"
    version = downloads.pin("pypi", "pillow")["version"]
    flags = ["-O2", f'-DPILLOW_VERSION="{version}"', *SETJMP, *includes(root / "libImaging")]
    zlib, jpeg = libraries.zlib(toolchain), libraries.jpeg(toolchain)
    files = build_module(
        toolchain,
        "PIL._imaging",
        [*libraries.c_files(root, CORE), *root.glob("libImaging/*.c")],
        [*flags, "-DHAVE_LIBZ", "-DHAVE_LIBJPEG", *zlib.flags, *jpeg.flags],
        [*zlib.objects, *jpeg.objects],
    )
    for name, library in {
        "_imagingft": libraries.freetype(toolchain),
        "_imagingmath": libraries.Library([], []),
        "_imagingmorph": libraries.Library([], []),
        "_webp": libraries.webp(toolchain),
    }.items():
        own = [root / f"{name}.c", root / "libImaging/Mode.c"]
        module_flags = [*flags, *library.flags]
        files |= build_module(toolchain, f"PIL.{name}", own, module_flags, library.objects)
    return files
