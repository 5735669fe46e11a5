"""The Dockerfile, built from the archive on an imported base, and run as Kubernetes runs it."""

import json
import shutil
import subprocess
import time
import uuid

import pytest
from conftest import (
    ARCHIVE,
    MAIN_JOB,
    ROOT,
    assert_has_every_licence,
    assert_is_the_audit,
    files_in,
    run,
)

pytestmark = pytest.mark.docker
LOCKED_DOWN = [
    *["--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"],
    *["--tmpfs=/tmp", "--volume=/data"],
]


@pytest.fixture(scope="module")
def image(images, tmp_path_factory):
    context = tmp_path_factory.mktemp("context")
    (context / "target/dist").mkdir(parents=True)
    shutil.copy(ARCHIVE, context / "target/dist")
    for name in ["Dockerfile", ".dockerignore"]:
        shutil.copy(ROOT / name, context)
    name = f"toolcell-install-test:{uuid.uuid4().hex}"
    settings = [f"ARCHIVE=target/dist/{ARCHIVE.name}", "BASE=toolcell-debian:1"]
    build = ["docker", "build", "--network=none", "--force-rm", context]
    build += [f"--build-arg={setting}" for setting in settings]
    try:
        # The first stage gets a tag too, or it would be left behind.
        run(*build, "--target=build", f"--tag={name}-build")
        run(*build, f"--tag={name}")
        yield name
    finally:
        subprocess.run(["docker", "rmi", name, f"{name}-build"], capture_output=True)


def test_a_script_runs_without_compiling_the_guest(image, unpacked):
    examples = f"--volume={unpacked}/examples:/examples:ro"
    command = ["docker", "run", "--rm", "--network=none", *LOCKED_DOWN, examples, image]
    ran = subprocess.run([*command, *MAIN_JOB.split()], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert_is_the_audit(ran.stdout)


def test_it_serves_as_an_ordinary_user_and_stops_cleanly(image, start_container):
    container = start_container(*LOCKED_DOWN, "--env=TOOLCELL_TOKEN=test-token-1234", image)
    while "http://" not in (log := run("sh", "-c", f"docker logs {container} 2>&1")):
        assert run("docker", "inspect", "--format={{.State.Running}}", container) == "true\n", log
        time.sleep(0.1)

    client = (ROOT / "tests/install/execute.py").read_text()
    result = json.loads(run("docker", "exec", container, "python3", "-c", client, "print(6 * 7)"))
    assert (result["status"], result["output"]) == ("success", "42\n")
    assert run("docker", "exec", container, "stat", "--format=%u", "/proc/1") == "65532\n"
    run("docker", "stop", "--timeout=120", container)
    assert run("docker", "wait", container) == "0\n"


def test_it_has_every_licence(image, start_container, tmp_path):
    run("docker", "cp", f"{start_container(image, '--version')}:/usr/share/doc/toolcell", tmp_path)
    assert_has_every_licence(files_in(tmp_path / "toolcell"))
