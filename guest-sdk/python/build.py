"""Builds dist/ from pinned inputs. Usage: build.py SCRATCH_FOLDER

It needs Debian, Python 3.11 or later, micromamba, cargo and zstd. Steps whose inputs have not
changed are skipped. `dist/inputs.json` gets the hashes of the sources, which a test compares with
the files.
"""

import json
import shutil
import sys
import zipfile
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from recipe import archives, bundles, licenses, packages, toolchain
from recipe.steps import cached, files_in, run, sha256

HERE = Path(__file__).resolve().parent
INPUTS = ["build.py", "interpreter/*", "linker/src/*", "recipe/*.py", "recipe/[cp]*/**/*"]

LIBRARY = "local/lib/python3.14"
SITE = f"{LIBRARY}/site-packages"
# These need a screen, a terminal, processes or a C compiler's help, none of which a sandbox has.
LEFT_OUT = {
    *("antigravity.py", "config-3.14-wasm32-wasi", "ctypes", "curses"),
    *(
        "ensurepip",
        "idlelib",
        "site-packages",
        "test",
        "tkinter",
        "turtle.py",
        "turtledemo",
        "venv",
    ),
}
# Each archive has to stay small enough to commit. The other packages go into `packages`.
DATA_STACK = ("PIL", "contourpy", "fontTools", "matplotlib", "mpl_toolkits", "numpy", "pandas")
ARCHIVE_OF = {**dict.fromkeys(DATA_STACK, "data"), "scipy": "scipy"}


def library_files(
    tools: toolchain.Toolchain, site: Path, places: Mapping[Path, Path]
) -> dict[str, dict[str, Path]]:
    """Returns the files of each archive, by their paths below `/usr`."""
    found: dict[str, dict[str, Path]] = defaultdict(dict)
    for path in files_in(tools.standard_library):
        if path.parts[0] not in LEFT_OUT and "__pycache__" not in path.parts:
            found["standard"][f"{LIBRARY}/{path}"] = tools.standard_library / path
    for path in files_in(site):
        if path.suffix != ".so":
            archive = ARCHIVE_OF.get(path.parts[0], "packages")
            found[archive][f"{SITE}/{path}"] = site / path
    zones = site / "tzdata/zoneinfo"
    for path in files_in(zones):
        if path.suffix != ".py":
            found["standard"][f"share/zoneinfo/{path}"] = zones / path
    # These change whenever any compiled code does, so they have a small archive of their own.
    for module, place in places.items():
        in_site = module.is_relative_to(site)
        name = (
            f"{SITE}/{module.relative_to(site)}"
            if in_site
            else f"{LIBRARY}/lib-dynload/{module.name}"
        )
        found["modules"][name] = place
    return found


def compress_bundle(wasm: Path) -> Path:
    def compress(folder: Path) -> None:
        run(*archives.ZSTD, "--long=27", wasm, "-o", folder / "bundle")

    return cached(wasm.with_suffix(""), [wasm, *archives.ZSTD], compress) / "bundle"


def pack_yaml(site: Path, target: Path) -> None:
    """Packs PyYAML for the native backends, whose Python may lack it."""
    with zipfile.ZipFile(target, "w") as archive:
        for file in sorted(site.glob("yaml/*.py")):
            undated = zipfile.ZipInfo(f"yaml/{file.name}")
            archive.writestr(undated, file.read_bytes(), zipfile.ZIP_DEFLATED)


def record_inputs(target: Path) -> None:
    found = (file for pattern in INPUTS for file in HERE.glob(pattern))
    files = sorted(file for file in found if file.is_file())
    hashes = {file.relative_to(HERE).as_posix(): sha256(file) for file in files}
    target.write_text(json.dumps({"patterns": INPUTS, "hashes": hashes}, indent=1) + "\n")


def build(tools: toolchain.Toolchain, site: Path, dist: Path) -> None:
    linked = tools.work / "bundles"
    places = bundles.link(tools, site, linked)
    for name in bundles.NAMES:
        shutil.copyfile(compress_bundle(linked / f"{name}.wasm"), dist / f"{name}.wasm.zst")
    for name, files in library_files(tools, site, places).items():
        # A small block is quicker to unpack, and a package is mostly imported from a snapshot.
        block_bytes = 256 << 10 if name == "standard" else 2 << 20
        shutil.copyfile(archives.pack(tools, name, files, block_bytes), dist / f"{name}.files")
    pack_yaml(site, dist / "yaml.zip")
    licenses.write(tools.work, dist / "licenses")
    record_inputs(dist / "inputs.json")


if __name__ == "__main__":
    prepared = toolchain.prepare(Path(sys.argv[1]))
    build(prepared, packages.build(prepared), HERE / "dist")
