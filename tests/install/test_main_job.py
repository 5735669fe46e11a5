"""The README's main job from the archive and from the wheel, with no Rust and no checkout.

With pytest's -s, the tests print how long each step took.
"""

import os
import sys
import time
from pathlib import Path

import pytest
from conftest import (
    ARCHIVE,
    DIST,
    IS_DEV_BUILD,
    MAIN_JOB,
    SHARED_CACHE,
    WHEEL,
    assert_is_the_audit,
    run,
)

OLDEST_PYTHON = Path(
    os.environ.get("TOOLCELL_TEST_RIGS", "/var/tmp/toolcell-rigs"), "install-python"
)
CACHE = {"TOOLCELL_CACHE": str(SHARED_CACHE)} if IS_DEV_BUILD else {}
UNPACK = f"tar -xzf '{ARCHIVE}' --strip-components=1"


class Machine:
    """Runs shell commands in an empty folder, for a user who has never used toolcell."""

    def __init__(self, shell, python):
        self.shell, self.python = shell, python

    def run(self, command, step=None):
        start = time.monotonic()
        printed = run(*self.shell, "sh", "-c", command)
        if step:
            print(f"\n{step}: {time.monotonic() - start:.2f} s", end="")
        return printed


@pytest.fixture(params=["here", pytest.param("container", marks=pytest.mark.docker)])
def machine(request, tmp_path, monkeypatch):
    if request.param == "here":
        monkeypatch.chdir(tmp_path)
        variables = {"PATH": "/usr/bin:/bin", "HOME": tmp_path, **CACHE}
        shell = ["env", "-i", *(f"{name}={value}" for name, value in variables.items())]
        return Machine(shell, sys.executable)

    start_container = request.getfixturevalue("start_container")
    options = [f"--volume={folder}:{folder}:ro" for folder in [DIST, OLDEST_PYTHON]]
    options += [f"--volume={tmp_path}/wheels:{tmp_path}/wheels:ro"]
    options += [f"--volume={path}:{path}" for path in CACHE.values()]
    options += [f"--env={name}={value}" for name, value in {"HOME": "/user", **CACHE}.items()]
    # An unoptimised build needs the glibc of the Debian that built it.
    image = "toolcell-test:1" if IS_DEV_BUILD else "toolcell-oldest:1"
    container = start_container(*options, "--workdir=/user", image, "sleep", "3600")
    machine = Machine(["docker", "exec", container], OLDEST_PYTHON / "bin/python3")
    assert machine.run("command -v cargo rustc cc || echo none") == "none\n"
    return machine


def test_from_the_archive(machine):
    machine.run(UNPACK, "unpacking the archive")
    assert_is_the_audit(machine.run(f"./toolcell {MAIN_JOB}", "its first run"))
    assert_is_the_audit(machine.run(f"./toolcell {MAIN_JOB}", "its second run"))
    assert machine.run("./toolcell run --lang js -c 'console.log(6 * 7)'") == "42\n"


def test_from_the_wheel(machine, tmp_path):
    wheels = tmp_path / "wheels"
    run(machine.python, "-m", "pip", "download", "--dest", wheels, WHEEL)
    machine.run(f"{UNPACK} && rm toolcell && '{machine.python}' -m venv venv")
    machine.run(f"venv/bin/pip install --no-index --find-links '{wheels}' '{WHEEL}'", "pip install")
    assert_is_the_audit(machine.run(f"venv/bin/toolcell {MAIN_JOB}", "its first run"))
    assert_is_the_audit(machine.run(f"venv/bin/toolcell {MAIN_JOB}", "its second run"))
    assert machine.run("venv/bin/python examples/python_tools.py") == "775\n"
