import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
DIST = Path(os.environ["DIST"]).resolve()
[ARCHIVE] = DIST.glob("*.tar.gz")
[WHEEL] = DIST.glob("*.whl")
IS_DEV_BUILD = "IS_DEV_BUILD" in os.environ
# An unoptimised build is slow to compile the guest, so it takes the one that the other tests have.
SHARED_CACHE = Path(os.environ["CARGO_TARGET_DIR"]).resolve() / "tmp/cache"
MAIN_JOB = "run examples/audit_timeouts.py --workspace examples/fleet"

only_for_a_linux_release = pytest.mark.skipif(
    IS_DEV_BUILD or sys.platform != "linux", reason="needs an optimised Linux release in DIST"
)


def run(*command, **options):
    ran = subprocess.run(command, capture_output=True, text=True, **options)
    assert ran.returncode == 0, f"{command}\n{ran.stdout}{ran.stderr}"
    return ran.stdout


def assert_is_the_audit(printed):
    found = json.loads(printed)
    assert len(found) == 7
    assert found[0] == {"file": "services/auth-reports.yaml", "timeout": -1}


def files_in(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def licences_of_the_checkout():
    """Our own licence and those of the guests, by the names that they have once installed."""
    python, javascript = ROOT / "guest-sdk/python/dist", ROOT / "guest-sdk/javascript/dist"
    files = {
        "LICENSE": ROOT / "LICENSE",
        "notices/javascript/NOTICE.txt": javascript / "NOTICE.txt",
        "notices/python/NOTICE.md": python / "NOTICE.md",
        **{f"notices/python/licenses/{file.name}": file for file in python.glob("licenses/*")},
    }
    return {name: file.read_bytes() for name, file in files.items()}


def assert_has_every_licence(files):
    """Returns the notice of the crates, which is made for each build."""
    files = dict(files)
    crates = files.pop("notices/crates/NOTICE.txt").decode()
    assert files == licences_of_the_checkout()
    assert "\n== wasmtime " in crates
    return crates


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    [top] = folder.iterdir()
    return top


@pytest.fixture(scope="session")
def images():
    run(HERE / "images")


@pytest.fixture
def start_container(images):
    """Starts containers that have no network, and removes them and their volumes afterwards."""
    started = []

    def start(*arguments):
        started.append(run("docker", "run", "--detach", "--network=none", *arguments).strip())
        return started[-1]

    yield start
    for container in started:
        run("docker", "rm", "--force", "--volumes", container)
