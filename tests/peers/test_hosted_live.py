"""Runs on each maker's real service, at that account's cost. Nothing runs these by default.

Set the maker's key, and name it: `TOOLCELL_TEST_LIVE=modal,e2b tests/peers/run -k hosted_live`.
"""

import os
import uuid
from pathlib import Path

import pytest
from conftest import command, eventually, output, run
from makers.harness import KEY_VARIABLES, MAKERS, SDKS

CONNECTS = "import socket; socket.create_connection(('pypi.org', 443), 10); print('connected')"


@pytest.fixture(params=MAKERS)
def flags(request):
    maker, variables = request.param, KEY_VARIABLES[request.param]
    is_asked_for = maker in os.environ.get("TOOLCELL_TEST_LIVE", "").split(",")
    if not is_asked_for or not all(map(os.environ.get, variables)):
        pytest.skip(f"needs TOOLCELL_TEST_LIVE={maker} and {', '.join(variables)}")
    flags = ["--backend", maker, "--sdk-python", str(SDKS)]
    before = command("sandboxes", "list", *flags)
    yield flags
    eventually(lambda: all(it in before for it in command("sandboxes", "list", *flags)))


@pytest.mark.timeout(900)
def test_bytes_the_network_block_and_a_kept_disk(flags):
    data = bytes(range(256)) * 40960
    Path("workspace").mkdir()
    Path("workspace/in.bin").write_bytes(data)
    script = "open('out.bin', 'wb').write(open('in.bin', 'rb').read()[::-1])"
    output(script, *flags, "--workspace", "workspace", "--write")
    assert Path("workspace/out.bin").read_bytes() == data[::-1]

    # Without confinement, only the maker stands between the script and the network.
    assert output(CONNECTS, *flags, "--unconfined", "--network") == "connected\n"
    assert run(CONNECTS, *flags, "--unconfined")["status"] == "error"

    name = f"test-{uuid.uuid4().hex[:8]}"
    named = [
        *flags,
        "--sandbox-name",
        name,
        "--unconfined",
        "--remote-workspace",
        "~/kept",
        "--write",
    ]
    try:
        output("open('a.txt', 'w').write('kept')", *named)
        assert output("print(open('a.txt').read())", *named) == "kept\n"
    finally:
        command("sandboxes", "remove", name, *flags)
