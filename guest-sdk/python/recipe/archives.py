"""Packs the files that a sandbox sees under `/usr`.

An archive starts with the length of its index, as four little-endian bytes. The index and then the
blocks follow. A block holds the contents of several files and is compressed with zstd, which packs
nearly as well as one stream and lets the host read a file without unpacking all.

The index is plain text that is sorted by path, so that the host can search it where it lies.
Each line of the index is `BLOCK_START BLOCK_END START END PATH`: where the block is after the
index, where the file is in the unpacked block, and its path below `/usr`.
"""

import itertools
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from .steps import cached, run
from .toolchain import Toolchain

ZSTD = ("zstd", "--quiet", "--force", "--no-check", f"-{os.environ.get('ZSTD_LEVEL', '19')}")
COMPILER = Path(__file__).with_name("compile_bytecode.py")


def pack(toolchain: Toolchain, name: str, files: Mapping[str, Path], block_bytes: int) -> Path:
    """Packs the files, which are given by their paths below `/usr`, with their bytecode."""

    def fill(folder: Path) -> None:
        tree = folder / "usr"
        for path, source in files.items():
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, tree / path)
        run(toolchain.python, "-W", "ignore", COMPILER, tree, env={"PYTHONHASHSEED": "0"})
        # Bytecode comes right after its source, with which it shares names and docstrings.
        found = (file for file in tree.rglob("*") if file.is_file())
        ordered = sorted(found, key=lambda file: str(file).replace("__pycache__/", ""))
        write(folder, tree, ordered, block_bytes)

    inputs: list[str | Path] = [Path(__file__), COMPILER, *ZSTD, str(block_bytes)]
    inputs += [part for path in sorted(files) for part in (path, files[path])]
    return cached(toolchain.work / "archives" / name, inputs, fill) / "archive"


def write(folder: Path, tree: Path, files: Iterable[Path], block_bytes: int) -> None:
    blocks = [bytearray()]
    places: dict[bytes, tuple[int, int, int]] = {}
    entries = {}
    for file in files:
        content = file.read_bytes()
        if content not in places:
            if len(blocks[-1]) + len(content) > block_bytes:
                blocks.append(bytearray())
            places[content] = (len(blocks) - 1, len(blocks[-1]), len(blocks[-1]) + len(content))
            blocks[-1] += content
        entries[file.relative_to(tree).as_posix()] = places[content]

    packed = [compress(folder, block) for block in blocks]
    edges = [0, *itertools.accumulate(map(len, packed))]
    lines = (
        f"{edges[block]} {edges[block + 1]} {start} {end} {path}\n"
        for path, (block, start, end) in sorted(entries.items())
    )
    index = "".join(lines).encode()
    (folder / "archive").write_bytes(b"".join([len(index).to_bytes(4, "little"), index, *packed]))


def compress(folder: Path, content: bytes | bytearray) -> bytes:
    (folder / "block").write_bytes(content)
    run(*ZSTD, "--rm", folder / "block")
    return (folder / "block.zst").read_bytes()
