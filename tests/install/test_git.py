"""Installing from the repository's address, which takes what is committed."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from conftest import (
    MAIN_JOB,
    ROOT,
    SHARED_CACHE,
    assert_is_the_audit,
    files_in,
    licences_of_the_checkout,
    run,
)

pytestmark = pytest.mark.compiles


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOOLCELL_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TOOLCELL_CACHE", str(SHARED_CACHE))
    # Another profile setting makes cargo compile our crates from the clone, beside those of the
    # checkout, and keep the dependencies.
    monkeypatch.setenv("CARGO_PROFILE_DEV_DEBUG", "false")
    monkeypatch.setenv("CARGO_INCREMENTAL", "0")


def test_cargo_install(tmp_path):
    checkouts = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"), "git")
    repository = tmp_path / "toolcell-install-test"
    repository.symlink_to(ROOT)
    try:
        run(
            "cargo",
            "install",
            "--debug",
            "--locked",
            "--root=.",
            f"--git={repository.as_uri()}",
            "toolcell",
        )
    finally:
        # The command must work without the source from which it was built.
        for clone in checkouts.glob(f"*/{repository.name}-*"):
            shutil.rmtree(clone)
    assert_is_the_audit(run("bin/toolcell", *MAIN_JOB.split()))


def test_pip_install(tmp_path, monkeypatch):
    monkeypatch.setenv("MATURIN_PEP517_ARGS", "--profile=dev --strip")
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", f"git+{ROOT.as_uri()}")
    assert_is_the_audit(run("venv/bin/toolcell", *MAIN_JOB.split()))
    assert run("venv/bin/python", "examples/python_tools.py") == "775\n"
    [licences] = tmp_path.glob("venv/lib/*/site-packages/toolcell-*.dist-info/licenses")
    assert files_in(licences) == licences_of_the_checkout()
