"""Builds dist/ from Cargo.lock. Needs `zstd`, and Rust's wasm32-wasip2 target.

CARGO names another command for cargo, such as tests/rigs/cargo-wasi. A test compares the hashes in
dist/inputs.json with the files.
"""

import hashlib
import json
import os
import subprocess
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
INPUTS = ["Cargo.*", "build.rs", "js/*", "src/*", "../protocol/wit/*"]
TARGET = "wasm32-wasip2"
NOTICE = """The JavaScript guest holds QuickJS, the Rust crates below, Rust's standard library \
(MIT OR Apache-2.0)\nand wasi-libc (see ../../python/dist/licenses/wasi-libc.txt).\n"""


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=HERE, text=True)


def notices(packages: list[dict[str, Any]]) -> str:
    """Each distinct text once, under the crates that ship it."""
    edges = ("--edges=normal,no-proc-macro", "--prefix=none", "--format={p}", f"--target={TARGET}")
    linked = {tuple(line.split()[:2]) for line in cargo("tree", *edges).splitlines()}
    names, texts = [], dict[str, list[str]]()
    for package in packages:
        if package["source"] and (package["name"], f"v{package['version']}") in linked:
            folder = Path(package["manifest_path"]).parent
            authors = ", ".join(it.split(" <")[0] for it in package["authors"])
            names.append(f"{package['name']} {package['version']} ({package['license']}) {authors}")
            for file in sorted([*folder.glob("LICEN[CS]E*"), *folder.glob("quickjs/LICENSE")]):
                # Our own LICENSE is that text.
                if file.is_file() and "APACHE" not in file.name.upper():
                    texts.setdefault(file.read_text().strip(), []).append(package["name"])
    sections = [f"== {', '.join(holders)}\n\n{text}\n" for text, holders in texts.items()]
    return "\n".join([NOTICE, *map(str.strip, names), "", *sections])


def build() -> None:
    metadata = json.loads(cargo("metadata", "--format-version=1"))
    # Panic messages would name this machine's folders.
    os.environ["WASI_RUSTFLAGS"] = f"--remap-path-prefix={Path.home()}=~"
    command = [os.environ.get("CARGO", "cargo"), "build", "--lib", "--release", "--locked"]
    subprocess.run([*command, "--target", TARGET], cwd=HERE, check=True)
    guest = Path(metadata["target_directory"]) / TARGET / "release/toolcell_javascript.wasm"
    dist = HERE / "dist"
    dist.mkdir(exist_ok=True)
    subprocess.run(["zstd", "-qf", "-19", guest, "-o", dist / "guest.wasm.zst"], check=True)
    (dist / "guest.wasm.zst").chmod(0o644)
    (dist / "NOTICE.txt").write_text(notices(metadata["packages"]))
    files = sorted(file for pattern in INPUTS for file in HERE.glob(pattern))
    hashes = {
        str(it.relative_to(HERE)): hashlib.sha256(it.read_bytes()).hexdigest() for it in files
    }
    (dist / "inputs.json").write_text(json.dumps(hashes, indent=1) + "\n")


if __name__ == "__main__":
    build()
