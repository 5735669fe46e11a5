"""Links all compiled code into bundles, which the host compiles and loads one by one."""

import os
from collections.abc import Mapping
from pathlib import Path

from . import interpreter
from .steps import RECIPE, output_of, write_if_changed
from .toolchain import Toolchain

# The packages in each bundle. A bundle may use those before it. `sandboxes/wasi` lists them too.
PACKAGES = {
    "numpy": ["numpy"],
    "pandas": ["pandas"],
    "pillow": ["PIL"],
    "matplotlib": ["contourpy", "kiwisolver", "matplotlib"],
    "scipy": ["scipy"],
}
NAMES = ["python", *PACKAGES]


def link(toolchain: Toolchain, site: Path, folder: Path) -> Mapping[Path, Path]:
    """Writes each bundle into `folder`, as `NAME.wasm`.

    Returns, for each extension module, a file that tells the guest's `dlopen` where its code is.
    """
    libraries = {
        bundle: [file for package in packages for file in sorted((site / package).rglob("*.so"))]
        for bundle, packages in PACKAGES.items()
    }
    libraries["numpy"][:0] = toolchain.work.glob("lib/libc++.so")
    libraries["scipy"].insert(0, toolchain.work / "lib/liblapack.so")
    libraries["python"] = [
        interpreter.link_c_library(toolchain),
        toolchain.libpython,
        interpreter.compile_own_code(toolchain),
        *sorted(toolchain.work.glob("lib-dynload/*.so")),
    ]
    folder.mkdir(exist_ok=True)
    arguments: list[str | Path] = ["--keep-names"] if os.environ.get("KEEP_NAMES") else []
    arguments.append(folder)
    for name in NAMES:
        arguments += ["--bundle", name, *libraries[name]]
    linker = RECIPE.parent / "linker/Cargo.toml"
    places = output_of(
        "cargo", "run", "-q", "--release", "--manifest-path", linker, "--", *arguments
    )
    return {
        Path(library): write_if_changed(folder / f"places/{slot}", f"bundle {bundle} slot {slot}\n")
        for library, bundle, slot in (line.rsplit(" ", 2) for line in places.splitlines())
    }
