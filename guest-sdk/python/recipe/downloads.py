"""Fetches what `pins/` lists, each through its registry's own client, and checks its SHA-256."""

import json
import os
import shutil
import subprocess
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from .steps import RECIPE, cached, run, sha256

PINS = RECIPE / "pins"
APT_SOURCE = (
    "[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] "
    "http://deb.debian.org/debian {suite} main"
)
DEFAULT_SUITE = "trixie"


class DownloadError(Exception):
    """A download is missing, or is not the one that was pinned."""


def pin(registry: str, name: str) -> dict[str, Any]:
    entry: dict[str, Any] = tomllib.loads((PINS / "sources.toml").read_text())[registry][name]
    return entry


def check(name: str, found: str, pinned: str) -> None:
    if found != pinned:
        raise DownloadError(f"{name} has the SHA-256 {found}, but {pinned} is pinned")


def install_conda_packages(prefix: Path) -> None:
    lines = (PINS / "conda.txt").read_text().splitlines()
    pins = dict(line.split() for line in lines if not line.startswith("#"))
    # micromamba refuses a folder that exists and is not yet an environment.
    prefix.rmdir()
    channel = ("--override-channels", "--channel", "conda-forge")
    run("micromamba", "create", "-qy", "--no-deps", "--prefix", prefix, *channel, *pins)
    for spec, pinned in pins.items():
        record = prefix / "conda-meta" / f"{spec.replace('=', '-')}.json"
        check(spec, json.loads(record.read_text())["sha256"], pinned)


def crate(work: Path, name: str) -> Path:
    """Returns a crate's archive."""
    entry = pin("crates", name)
    archive = f"{name}-{entry['version']}.crate"

    def fetch(folder: Path) -> None:
        # `cargo info` is the one command that downloads a crate without its dependencies.
        spec = f"{name}@{entry['version']}"
        run("cargo", "info", "--quiet", "--registry", "crates-io", spec, cwd=folder)
        home = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
        shutil.copy(next(home.glob(f"registry/cache/*/{archive}")), folder)
        check(archive, sha256(folder / archive), entry["sha256"])

    return cached(work / "downloads" / name, [repr(entry)], fetch) / archive


def apt_get(work: Path, suite: str, *arguments: str, cwd: Path) -> None:
    """Runs apt-get with a state of its own, so that nothing is installed."""
    state = work / "apt-state" / suite
    options = [
        f"-oDir::Etc::SourceList={state}/sources.list",
        "-oDir::Etc::SourceParts=-",
        f"-oDir::State::Lists={state}/lists",
        "-oDir::State::Status=/dev/null",
        f"-oDir::Cache={state}",
    ]

    def update(folder: Path) -> None:
        (folder / "lists/partial").mkdir(parents=True)
        source = APT_SOURCE.format(suite=suite)
        (folder / "sources.list").write_text(f"deb {source}\ndeb-src {source}\n")
        run("apt-get", "-qq", *options, "update")

    cached(state, [PINS / "sources.toml"], update)
    run("apt-get", "-qq", *options, *arguments, cwd=cwd)


def debian_package(work: Path, name: str) -> Path:
    """Returns a binary package's .deb file."""
    entry = pin("debian", name)

    def fetch(folder: Path) -> None:
        suite = entry.get("suite", DEFAULT_SUITE)
        apt_get(work, suite, "download", f"{name}={entry['version']}", cwd=folder)
        check(name, sha256(next(folder.glob("*.deb"))), entry["sha256"])

    return next(cached(work / "downloads" / f"{name}-deb", [repr(entry)], fetch).glob("*.deb"))


def debian_source(work: Path, name: str) -> list[Path]:
    """Returns a source package's upstream archive, then Debian's patches if they are pinned."""
    entry = pin("debian-source", name)
    parts = [part for part in ("orig", "debian") if part in entry]

    def archive(folder: Path, part: str) -> Path:
        return next(folder.glob(f"*.{part}.tar.*[z2]"))

    def fetch(folder: Path) -> None:
        options = ["--download-only", *([] if "debian" in parts else ["--tar-only"])]
        suite = entry.get("suite", DEFAULT_SUITE)
        apt_get(work, suite, "source", *options, f"{name}={entry['version']}", cwd=folder)
        for part in parts:
            check(f"{name} ({part})", sha256(archive(folder, part)), entry[part])

    folder = cached(work / "downloads" / name, [repr(entry)], fetch)
    return [archive(folder, part) for part in parts]


def sdist(work: Path, python: Path, name: str) -> Path:
    """Returns a source distribution from PyPI, unpacked."""
    entry = pin("pypi", name)

    def fetch(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=work) as scratch:
            requirement = Path(scratch, "requirement.txt")
            requirement.write_text(f"{name}=={entry['version']} --hash=sha256:{entry['sha256']}")
            # pip checks the hash, unpacks the sdist and then calls its build backend. That call
            # fails, since `python` has no backend, and --no-clean keeps what was unpacked.
            options = ["--no-deps", "--no-binary=:all:", "--no-build-isolation", "--no-clean"]
            options += ["--ignore-requires-python"]
            pip = subprocess.run(
                [python, "-m", "pip", "download", *options, "-r", requirement],
                cwd=scratch,
                env={**os.environ, "TMPDIR": scratch},
                capture_output=True,
                text=True,
            )
            unpacked = next(Path(scratch).glob("pip-download-*/*/PKG-INFO"), None)
            if unpacked is None:
                raise DownloadError(f"pip did not fetch {name}:\n{pip.stderr}")
            unpacked.parent.replace(folder)

    return cached(work / "downloads" / name, [repr(entry)], fetch)


def wheels(work: Path, python: Path, name: str) -> Path:
    """Returns a folder with the wheels of `pins/NAME.txt` installed in it."""
    requirements = PINS / f"{name}.txt"

    def install(folder: Path) -> None:
        options = ["--quiet", "--root-user-action=ignore", "--no-deps", "--no-compile"]
        options += ["--require-hashes", "--only-binary=:all:"]
        run(python, "-m", "pip", "install", *options, "--target", folder, "-r", requirements)

    return cached(work / "downloads" / name, [requirements], install)
