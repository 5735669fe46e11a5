"""The C++ runtime: libc++, libc++abi and libunwind. Debian's build of it has no exceptions."""

from collections.abc import Iterable
from pathlib import Path

from . import sources
from .compiling import C_FOLDER, EXCEPTIONS, compile_objects, includes
from .steps import output_of
from .toolchain import Toolchain
from .wasm_imports import imported_names

FOLDERS = """
    libcxx/include libcxx/src libcxx/vendor libcxxabi/include libcxxabi/src libunwind/include
    libunwind/src libc/hdr libc/include libc/shared libc/src/__support
""".split()
# These lists leave out what no package uses, such as regular expressions.
LIBCXX = """
    algorithm call_once chrono condition_variable condition_variable_destructor error_category
    exception fstream functional future hash ios ios.instantiations iostream locale memory mutex
    mutex_destructor new_handler new_helpers optional ostream shared_mutex stdexcept string
    system_error thread typeinfo variant vector verbose_abort
""".split()
LIBCXXABI = """
    abort_message cxa_aux_runtime cxa_default_handlers cxa_demangle cxa_exception
    cxa_exception_storage cxa_guard cxa_handlers cxa_personality cxa_thread_atexit cxa_virtual
    fallback_malloc private_typeinfo stdlib_exception stdlib_new_delete stdlib_stdexcept
    stdlib_typeinfo
""".split()


def llvm(toolchain: Toolchain) -> Path:
    return sources.from_debian(toolchain, "llvm-toolchain-22", only=FOLDERS)


def header_flags(toolchain: Toolchain) -> list[str]:
    root = llvm(toolchain)
    headers = [C_FOLDER / "libcxx", root / "libcxx/include", root / "libcxxabi/include"]
    return ["-nostdinc++", *(f"-isystem{folder}" for folder in headers)]


def cxx_flags(toolchain: Toolchain) -> list[str]:
    """Returns the flags that compile C++, with exceptions, against this runtime."""
    return [*header_flags(toolchain), "-fvisibility-inlines-hidden", *EXCEPTIONS]


def objects(toolchain: Toolchain) -> list[Path]:
    root = llvm(toolchain)
    flags = [*cxx_flags(toolchain), "-Os", "-std=c++23", "-D_GNU_SOURCE"]
    flags += ["-D_LIBCPP_BUILDING_LIBRARY", "-DLIBCXX_BUILDING_LIBCXXABI"]
    flags += includes(root / "libcxx/src", root / "libc", root / "libunwind/include")
    library = [root / f"libcxx/src/{name}.cpp" for name in LIBCXX]
    abi = [root / f"libcxxabi/src/{name}.cpp" for name in LIBCXXABI]
    unwind = [root / "libunwind/src/Unwind-wasm.c"]
    # The symbols are exported by the flag, since libunwind's own attribute is for Windows on wasm.
    unwind_flags = ["-Os", "-fvisibility=default", "-D_LIBUNWIND_HIDE_SYMBOLS"]
    unwind_flags += includes(root / "libunwind/include")
    return [
        *compile_objects(toolchain, "libc++", library, flags),
        *compile_objects(toolchain, "libc++abi", abi, [*flags, "-D_LIBCXXABI_BUILDING_LIBRARY"]),
        *compile_objects(toolchain, "libunwind", unwind, [*unwind_flags, *EXCEPTIONS]),
    ]


def link(toolchain: Toolchain, extras: Iterable[Path], users: Iterable[Path], output: Path) -> None:
    """Links as much of the runtime and the objects in `extras` as the libraries `users` import."""
    runtime = [*objects(toolchain), *extras]
    defined = output_of(toolchain.nm, "--quiet", "--defined-only", "--just-symbol-name", *runtime)
    imported = {name for user in users for name in imported_names(user)}
    toolchain.link_shared(runtime, output, exports=sorted(imported.intersection(defined.split())))
