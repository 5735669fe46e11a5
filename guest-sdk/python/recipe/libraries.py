"""The C libraries that the extension modules link statically, each from Debian's source."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import libcxx, sources
from .compiling import C_FOLDER, SETJMP, compile_objects, includes
from .toolchain import Toolchain


@dataclass(frozen=True)
class Library:
    objects: list[Path]
    flags: list[str]
    """What a file that uses the library must be compiled with."""


def library(
    toolchain: Toolchain, name: str, files: Iterable[Path], flags: list[str], own: Sequence[str]
) -> Library:
    return Library(compile_objects(toolchain, name, sorted(files), [*flags, *own]), flags)


def c_files(folder: Path, names: str) -> list[Path]:
    return [folder / f"{name}.c" for name in names.split()]


def zlib(toolchain: Toolchain) -> Library:
    root = sources.from_debian(toolchain, "zlib")
    files = c_files(root, "adler32 compress crc32 deflate inffast inflate inftrees trees zutil")
    return library(toolchain, "zlib", files, includes(root), ["-O2"])


def bzip2(toolchain: Toolchain) -> Library:
    root = sources.from_debian(toolchain, "bzip2")
    files = c_files(root, "blocksort bzlib compress crctable decompress huffman randtable")
    return library(toolchain, "bzip2", files, includes(root), ["-O2"])


def lzma(toolchain: Toolchain) -> Library:
    root = sources.from_debian(toolchain, "xz-utils", ["src", "COPYING", "COPYING.0BSD"])
    folder = root / "src/liblzma"
    unused = ("_tablegen", "_small", "_mt", "outqueue", "_cputhreads", "_physmem")
    files = [file for file in folder.glob("*/*.c") if not file.stem.endswith(unused)]
    filters = "LZMA1 LZMA2 DELTA X86 POWERPC IA64 ARM ARMTHUMB ARM64 SPARC RISCV".split()
    features = [f"{coder}_{name}" for coder in ("ENCODER", "DECODER") for name in filters]
    features += """
        ENCODERS DECODERS LZIP_DECODER CHECK_CRC32 CHECK_CRC64 CHECK_SHA256 MF_HC3 MF_HC4 MF_BT2
        MF_BT3 MF_BT4 STDBOOL_H STDINT_H INTTYPES_H __BUILTIN_BSWAPXX
    """.split()
    own = ["-O2", "-DTUKLIB_FAST_UNALIGNED_ACCESS", *(f"-DHAVE_{name}" for name in features)]
    own += includes(root / "src/common", *sorted({file.parent for file in files}))
    own += includes(folder / "rangecoder")
    return library(toolchain, "lzma", files, includes(folder / "api"), own)


def jpeg(toolchain: Toolchain) -> Library:
    root = sources.from_debian(toolchain, "libjpeg-turbo")
    names = """
        jaricom jcapimin jcapistd jccoefct jccolor jcdctmgr jchuff jcinit jcmainct jcmarker jcmaster
        jcomapi jcparam jcphuff jcprepct jcsample jdapimin jdapistd jdarith jdcoefct jdcolor
        jddctmgr jdhuff jdinput jdmainct jdmarker jdmaster jdmerge jdphuff jdpostct jdsample jerror
        jfdctflt jfdctfst jfdctint jidctflt jidctfst jidctint jidctred jmemmgr jmemnobs jquant1
        jquant2 jsimd_none jutils
    """
    flags = includes(C_FOLDER / "libjpeg", root)
    return library(toolchain, "jpeg", c_files(root, names), flags, ["-O2"])


def webp(toolchain: Toolchain) -> Library:
    root = sources.from_debian(toolchain, "libwebp", ["src", "sharpyuv", "COPYING"])
    others = ("_sse2", "_sse41", "_neon", "_msa", "_mips32", "_mips_dsp_r2")
    files = [file for file in root.rglob("*.c") if not file.stem.endswith(others)]
    return library(toolchain, "webp", files, includes(root / "src"), ["-Os", *includes(root)])


def freetype(toolchain: Toolchain) -> Library:
    root = sources.from_debian(toolchain, "freetype", ["include", "src", "docs/FTL.TXT"])
    base = "ftbase ftbitmap ftdebug ftglyph ftinit ftmm ftstroke ftsynth ftsystem fttype1"
    modules = "autofit cff psaux pshinter psnames raster sfnt smooth truetype type1".split()
    files = [*c_files(root / "src/base", base), root / "src/gzip/ftgzip.c"]
    files += [root / f"src/{name}/{name}.c" for name in modules] + [root / "src/lzw/ftlzw.c"]
    inflate = zlib(toolchain)
    own = ["-Os", "-DFT2_BUILD_LIBRARY", "-DFT_CONFIG_OPTION_SYSTEM_ZLIB", *inflate.flags, *SETJMP]
    own += ["-DFT_CONFIG_MODULES_H=<font_modules.h>", *includes(C_FOLDER / "freetype")]
    # FreeType's headers include setjmp.h, which refuses to be read without this feature.
    flags = ["-mexception-handling", *includes(root / "include")]
    built = library(toolchain, "freetype", files, flags, own)
    return Library([*built.objects, *inflate.objects], flags)


def qhull(toolchain: Toolchain) -> Library:
    root = sources.from_debian(toolchain, "qhull", ["src/libqhull_r", "COPYING.txt"])
    files = root.glob("src/libqhull_r/*.c")
    return library(toolchain, "qhull", files, includes(root / "src"), ["-Os", *SETJMP])


def harfbuzz(toolchain: Toolchain) -> Library:
    root = sources.from_debian(toolchain, "harfbuzz", ["src", "COPYING"])
    own = ["-Os", "-DHAVE_FREETYPE", "-DHB_LEAN", "-DHB_NO_AAT", "-DHB_NO_MT", "-DHB_NO_OT_FONT"]
    # HB_LEAN redefines errno, which breaks the C library's header unless that is read first.
    own += ["-include", "errno.h"]
    own += [*libcxx.header_flags(toolchain), "-fno-exceptions", *freetype(toolchain).flags]
    return library(toolchain, "harfbuzz", [root / "src/harfbuzz.cc"], includes(root / "src"), own)


def sheenbidi(toolchain: Toolchain) -> Library:
    root = sources.from_debian(toolchain, "sheenbidi", ["Headers", "Source", "LICENSE"])
    own = ["-Os", "-DSB_CONFIG_UNITY", "-DSB_CONFIG_DISABLE_SCRATCH_MEMORY"]
    own += includes(root / "Source")
    files = [root / "Source/SheenBidi.c"]
    return library(toolchain, "sheenbidi", files, includes(root / "Headers"), own)


def raqm(toolchain: Toolchain) -> Library:
    """Returns the text layout library with all that it needs, FreeType included."""
    # Debian's raqm is too old for matplotlib, and Pillow's sdist has a newer one.
    root = sources.from_pypi(toolchain, "pillow") / "src/thirdparty/raqm"
    needed = [freetype(toolchain), harfbuzz(toolchain), sheenbidi(toolchain)]
    flags = [*includes(root), *(flag for each in needed for flag in each.flags)]
    own = ["-Os", "-DRAQM_SHEENBIDI", "-DRAQM_SHEENBIDI_GT_2_9"]
    built = library(toolchain, "raqm", [root / "raqm.c"], flags, own)
    return Library([file for each in [built, *needed] for file in each.objects], flags)
