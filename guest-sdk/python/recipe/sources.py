"""Unpacks source trees under WORK/sources and applies the patches in `patches/NAME/`."""

import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from . import downloads
from .steps import RECIPE, cached, mirror, run, sha256, tree_of
from .toolchain import Toolchain


def from_pypi(toolchain: Toolchain, name: str) -> Path:
    def unpack(folder: Path) -> None:
        sdist = downloads.sdist(toolchain.work, toolchain.python, name)
        shutil.copytree(sdist, folder, dirs_exist_ok=True)

    return patched(toolchain, name, repr(downloads.pin("pypi", name)), unpack)


def from_debian(toolchain: Toolchain, name: str, only: Sequence[str] = ()) -> Path:
    """Unpacks a source package with Debian's patches, which hold its security fixes.

    If `only` names files or folders, the rest is left out, with the patches to it.
    """

    def unpack(folder: Path) -> None:
        upstream, *debian = downloads.debian_source(toolchain.work, name)
        members = ["--wildcards", "--no-wildcards-match-slash", *(f"*/{part}" for part in only)]
        run("tar", "-xf", upstream, "--strip-components=1", *members, cwd=folder)
        for archive in debian:
            run("tar", "-xf", archive, cwd=folder)
        series = folder / "debian/patches/series"
        names = re.findall(r"^[^#\s]+", series.read_text(), re.M) if series.exists() else []
        for patch in names:
            included = [f"--include={part}*" for part in only]
            apply(series.parent / patch, folder, *included)

    return patched(toolchain, name, repr([downloads.pin("debian-source", name), only]), unpack)


def from_wheels(toolchain: Toolchain) -> Path:
    def unpack(folder: Path) -> None:
        installed = downloads.wheels(toolchain.work, toolchain.python, "wheels")
        shutil.copytree(installed, folder, dirs_exist_ok=True)

    return patched(toolchain, "wheels", sha256(downloads.PINS / "wheels.txt"), unpack)


def apply(patch: Path, folder: Path, *options: str) -> None:
    # Inside a repository, git would read the patch's paths from that repository's root.
    outside = {"GIT_CEILING_DIRECTORIES": str(folder.parent)}
    run("git", "apply", "--whitespace=nowarn", *options, patch, cwd=folder, env=outside)


def patched(toolchain: Toolchain, name: str, key: str, unpack: Callable[[Path], None]) -> Path:
    patches = sorted((RECIPE / "patches" / name).glob("*.patch"))
    sources = toolchain.work / "sources" / name

    def update(staging: Path) -> None:
        tree = staging / "tree"
        tree.mkdir()
        unpack(tree)
        for patch in patches:
            apply(patch, tree)
        # Only files that differ are replaced, so a changed patch recompiles only what it touches.
        mirror(tree_of(tree), sources)
        shutil.rmtree(tree)

    cached(sources.with_name(f".{name}"), [key, *patches], update)
    return sources
