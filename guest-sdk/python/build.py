"""Builds dist/ from pinned inputs. Needs Python 3.11 or later, PyPI and `zstd`.

The output is not byte-reproducible, so the guest carries the hashes of its inputs instead, and a
test compares them with the files.
"""

import hashlib
import os
import subprocess
import tempfile
import venv
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
SDK = HERE.parent
INPUTS = [
    "protocol/wit/*.wit",
    "python/build.py",
    "python/*.txt",
    "python/wit/*.wit",
    "python/src/*.py",
    "python/src/toolcell_guest/*.py",
    "python/src/toolcell_wasi/*.py",
]


def run(*command: str | Path, env: dict[str, str] | None = None) -> None:
    subprocess.run(command, check=True, env=env)


def input_hashes() -> dict[str, str]:
    files = sorted(file for pattern in INPUTS for file in SDK.glob(pattern))
    return {
        file.relative_to(SDK).as_posix(): hashlib.sha256(file.read_bytes()).hexdigest()
        for file in files
    }


def pack_yaml(packages: Path) -> None:
    """For native backends, whose Python may lack it."""
    with zipfile.ZipFile(HERE / "dist/yaml.zip", "w") as archive:
        for file in sorted(packages.glob("yaml/*.py")):
            undated = zipfile.ZipInfo(f"yaml/{file.name}")
            archive.writestr(undated, file.read_bytes(), zipfile.ZIP_DEFLATED)


def build(scratch: Path) -> None:
    tools, packages, guest = scratch / "tools", scratch / "packages", scratch / "guest.wasm"
    venv.create(tools, with_pip=True)
    pip = (tools / "bin/pip", "install", "--quiet", "--no-compile", "--require-hashes")
    run(*pip, "-r", HERE / "build-tools.txt")
    run(
        *pip,
        *("-r", HERE / "bundled-packages.txt", "--target", packages, "--only-binary", ":all:"),
        *("--platform", "manylinux2014_x86_64", "--python-version", "3.14"),
    )
    pack_yaml(packages)
    (packages / "toolcell_inputs.py").write_text(
        f"PATTERNS = {INPUTS!r}\nHASHES = {input_hashes()!r}\n"
    )
    # A bare environment, or componentize-py would add the packages of whichever Python it finds.
    run(
        *(tools / "bin/componentize-py", "-d", SDK / "protocol/wit", "-d", HERE / "wit"),
        *("-w", "toolcell:python/sandbox"),
        *("componentize", "-p", HERE / "src", "-p", packages, "toolcell_wasi.app", "-o", guest),
        env={"PATH": str(tools / "bin")},
    )
    level = os.environ.get("ZSTD_LEVEL", "19")
    run("zstd", "-qf", f"-{level}", "--long=27", guest, "-o", HERE / "dist/guest.wasm.zst")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        build(Path(folder))
