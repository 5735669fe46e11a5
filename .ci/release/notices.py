"""Prints the licence texts of the Rust crates that toolcell links, and of the C inside them.

The crates are those that cargo builds for the target. A crate for which there is no text is an
error, so that no release goes out without one.
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
OWN_LICENCE_FILE = re.compile(r"(un)?licen[cs]e|copying", re.IGNORECASE)
LICENCE_FILE = re.compile(rf"{OWN_LICENCE_FILE.pattern}|copyright|notice", re.IGNORECASE)
SOURCE_SUFFIXES = {".c", ".h", ".py", ".rs", ".sh", ".toml", ".yml"}
OPERATORS = {"AND", "OR", "WITH"}
INTRODUCTION = """\
toolcell holds the Rust crates below, the C libraries that they bundle, and Rust's standard library.
The crates are unchanged, and the source of each is at https://crates.io/crates/NAME/VERSION.
Where there is a choice of licences, all the texts are here, and toolcell never takes the GPL.
SQLite, which libsqlite3-sys bundles, is in the public domain.
"""

Package = dict[str, Any]
# A text comes with the name of what it covers.
Notice = tuple[str, str]


def output(*command: str) -> str:
    return subprocess.check_output(command, cwd=ROOT, encoding="utf-8")


def read(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace").strip()


def linked_crates(target: str) -> list[Package]:
    """Returns others' crates in the Python module, which has every crate of the command too."""
    selection = ["--package=toolcell-python", "--edges=normal,no-proc-macro", f"--target={target}"]
    tree = output("cargo", "tree", "--locked", "--prefix=none", "--format={p}", *selection)
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    metadata = ["metadata", "--locked", "--format-version=1", f"--filter-platform={target}"]
    return [
        package
        for package in json.loads(output("cargo", *metadata))["packages"]
        if package["source"] and (package["name"], f"v{package['version']}") in linked
    ]


def describe(crate: Package) -> str:
    authors = ", ".join(author.split(" <")[0] for author in crate["authors"])
    return f"{crate['name']} {crate['version']} ({crate['license']}) {authors}".strip()


def licence_files(crate: Package) -> dict[Path, str]:
    """Returns the crate's licence files at any depth, since bundled C has its own."""
    folder, texts = Path(crate["manifest_path"]).parent, {}
    for file in sorted(folder.rglob("*")):
        path = file.relative_to(folder)
        is_licence = any(LICENCE_FILE.match(part) for part in path.parts)
        if is_licence and file.is_file() and file.suffix not in SOURCE_SUFFIXES:
            texts[path] = read(file)
    # A link that was packed on Windows holds only the path of the real file.
    return {path: text for path, text in texts.items() if " " in text}


def standard_licences(crate: Package, standard: dict[str, str]) -> list[str]:
    """Returns the first choice in the crate's licence expression that has standard texts."""
    expression = crate["license"] or ""
    # Parentheses are rare, so an expression that has them needs the text of every licence in it.
    choices = [expression] if "(" in expression else re.split(r" OR |/", expression)
    for choice in choices:
        licences = [word for word in re.findall(r"[\w.+-]+", choice) if word not in OPERATORS]
        if licences and all(licence in standard for licence in licences):
            return licences
    sys.exit(f"{describe(crate)} has no licence file, and no standard text is at hand for it")


def crate_notices(crates: list[Package], rust_docs: Path) -> Iterator[Notice]:
    """Yields each crate's own texts. One that was published without any gets the standard text."""
    shipped = [(crate, licence_files(crate)) for crate in crates]
    standard = {file.stem: read(file) for file in rust_docs.glob("licenses/*.txt")}
    # Rust has no copy of this licence. It names no holder, so another crate's copy will do.
    for text in (text for _, files in shipped for text in files.values()):
        if text.startswith("Mozilla Public License Version 2.0"):
            standard["MPL-2.0"] = text
    for crate, files in shipped:
        name = f"{crate['name']} {crate['version']}"
        yield from ((f"{name}: {path}", text) for path, text in files.items())
        if not any(OWN_LICENCE_FILE.match(str(path)) for path in files):
            for licence in standard_licences(crate, standard):
                yield f"{name}: the standard {licence}", standard[licence]


class PageText(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.parts: list[str] = []
        self.feed(page)

    def handle_data(self, data: str) -> None:
        self.parts.append(data)

    def __str__(self) -> str:
        return re.sub(r"\n\s*\n", "\n\n", "".join(self.parts)).strip()


def toolchain_notices(rust_docs: Path, zig: Path | None) -> Iterator[Notice]:
    yield "Rust's standard library", str(PageText(read(rust_docs / "COPYRIGHT-library.html")))
    if zig:
        yield "Zig's compiler-rt", read(zig / "LICENSE")
        yield "LLVM's libunwind", read(zig / "lib/libunwind/LICENSE.TXT")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", help="such as x86_64-unknown-linux-gnu")
    parser.add_argument("--zig", type=Path, help="Zig's folder, if Zig links the program")
    arguments = parser.parse_args()
    rust_docs = Path(output("rustc", "--print=sysroot").strip()) / "share/doc/rust"
    crates = linked_crates(arguments.target)

    notices = [*crate_notices(crates, rust_docs), *toolchain_notices(rust_docs, arguments.zig)]
    covered_by: dict[str, list[str]] = {}
    for name, text in notices:
        covered_by.setdefault(text, []).append(f"== {name}\n")
    sections = [f"\n{''.join(names)}\n{text}" for text, names in covered_by.items()]
    sys.stdout.buffer.write(
        "\n".join([INTRODUCTION, *map(describe, crates), *sections, ""]).encode()
    )


if __name__ == "__main__":
    main()
