"""Runs commands, and skips a step whose inputs have not changed since it last finished."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

RECIPE = Path(__file__).resolve().parent
JOBS = int(os.environ.get("JOBS", os.cpu_count() or 1))

Files = dict[Path, Path]
"""A tree that is yet to be written: each relative path, and the file to copy there."""


def run(
    *command: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> None:
    """Runs a command with `env` added to the environment, and raises if it fails."""
    subprocess.run(command, check=True, cwd=cwd, env={**os.environ, **(env or {})})


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def cached(folder: Path, inputs: Iterable[str | Path], fill: Callable[[Path], object]) -> Path:
    """Has `fill` make `folder` afresh, unless it was last made from the same inputs.

    An input that is a path stands for that file's contents.
    """
    parts = [sha256(part) if isinstance(part, Path) else part for part in inputs]
    key = hashlib.sha256(repr(parts).encode()).hexdigest()
    stamp = folder.with_name(f"{folder.name}.done")
    if not (folder.is_dir() and stamp.exists() and stamp.read_text() == key):
        stamp.unlink(missing_ok=True)
        fill(empty_folder(folder))
        stamp.write_text(key)
    return folder


def empty_folder(folder: Path) -> Path:
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    return folder


def write_if_changed(file: Path, contents: str | bytes) -> Path:
    """Leaves an unchanged file alone, so that ninja does not rebuild what depends on it."""
    data = contents.encode() if isinstance(contents, str) else contents
    if not file.exists() or file.read_bytes() != data:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    return file


def files_in(folder: Path) -> list[Path]:
    """Returns the path of every file under `folder`, relative to it."""
    return sorted(file.relative_to(folder) for file in folder.rglob("*") if file.is_file())


def tree_of(folder: Path) -> Files:
    return {file: folder / file for file in files_in(folder)}


def mirror(files: Files, folder: Path) -> Path:
    """Makes `folder` hold only `files`. Those that are already right keep their times."""
    for stale in set(files_in(folder)) - files.keys():
        (folder / stale).unlink()
    for name, source in files.items():
        shutil.copymode(source, write_if_changed(folder / name, source.read_bytes()))
    for parent, _, _ in os.walk(folder, topdown=False):
        if not os.listdir(parent):
            os.rmdir(parent)
    return folder
