"""Each maker's real SDK, against its stand-in: what is asked of the maker, and what is left there."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import eventually
from makers.harness import MAKERS, REPOSITORY, SDKS, needs_sdks

pytestmark = [needs_sdks, pytest.mark.parametrize("maker", MAKERS)]

WAITS = "import time; print('begun', flush=True); time.sleep(600)"
LARGE_OUTPUT = "import sys; sys.stdout.write('x' * 3_000_000)"


def begin(account, *flags):
    """Starts a run, and returns once its script is running."""
    process = account.start("run", "--backend", account.maker, "-c", WAITS, *flags, process_group=0)
    assert process.stdout.readline() == "begun\n", process.stderr.read()
    return process


def test_a_run_gets_a_labelled_sandbox_without_network_which_is_then_destroyed(account, maker):
    data = bytes(range(256)) * 4096
    Path("workspace").mkdir()
    Path("workspace/in.bin").write_bytes(data)
    script = """
import os
from hermes_tools import terminal
open("out.bin", "wb").write(open("in.bin", "rb").read()[::-1])
print(terminal("echo from the shell")["output"].strip(), list(os.environ.values()))
"""
    result = account.run(script, "--workspace", "workspace", "--write", "--timeout", "400s")
    assert (result["status"], result["backend"]) == ("success", maker), result
    assert result["output"].startswith("from the shell")
    assert not result.get("warning")
    assert Path("workspace/out.bin").read_bytes() == data[::-1]

    [sandbox] = account.sandboxes()
    assert sandbox["state"] == "destroyed"
    assert sandbox["network"] is False
    assert sandbox["lease"] == 400 + 600
    assert 512 < sandbox["memory_mib"] <= 2048
    assert sandbox["labels"]["toolcell"] == "1"
    assert sandbox["user"] == "root"
    assert not sandbox["request"].get("persistent")
    image = {"vercel": "None", "e2b": "base"}.get(maker, "python:3.14-slim")
    assert image in str(sandbox["image"])
    assert account.key not in json.dumps(sandbox)
    if maker == "modal":
        assert sandbox["request"]["timeoutSecs"] == 400 + 3600


def test_the_settings_reach_the_maker_and_a_failed_script_leaves_nothing(account):
    flags = "--network --memory 3GiB --image mine:2 --sandbox-lifetime 2m".split()
    assert account.run("raise SystemExit(3)", *flags)["exit_code"] == 3
    [sandbox] = account.sandboxes()
    assert (sandbox["state"], sandbox["network"], sandbox["lease"]) == ("destroyed", True, 120)
    assert 3072 < sandbox["memory_mib"] <= 4096
    assert "mine:2" in sandbox["image"]


def test_a_timeout_leaves_nothing(account):
    assert account.run("while True: pass", "--timeout", "0.2s")["status"] == "timeout"
    assert account.states() == ["destroyed"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=repr)
def test_a_signal_to_the_host_leaves_nothing(account, number):
    with begin(account) as process:
        os.killpg(process.pid, number)
    if number == signal.SIGKILL:
        eventually(lambda: account.states() == ["destroyed"])
    assert account.states() == ["destroyed"]


def test_a_host_that_is_killed_during_creation_leaves_nothing(account, maker):
    account.set_faults(holds_create=True)
    with account.start("run", "--backend", maker, "-c", "0") as process:
        eventually(account.sandboxes)
        process.kill()
    account.set_faults(holds_create=False)
    eventually(lambda: account.states() == ["destroyed"])
    assert account.sandboxes()[0]["commands"] == []


def test_a_sandbox_whose_creation_got_no_answer_is_found_by_its_label(account):
    account.set_faults(loses_answer=True, empty_searches=1)
    result = account.run("0")
    assert result["exit_code"] == 125 and "a sandbox may exist" in result["error"]
    eventually(lambda: account.states() == ["destroyed"])


def test_the_host_cleans_up_after_an_adapter_that_is_killed(account):
    with begin(account) as process:
        [adapter] = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        os.kill(int(adapter), signal.SIGKILL)
        assert "the SDK's process was ended by signal 9" in process.stderr.read()
    assert (process.returncode, account.states()) == (125, ["destroyed"])


def test_lost_output_loses_the_run_which_is_not_repeated(account):
    account.set_faults(lost_frames=1)
    result = account.run(LARGE_OUTPUT)
    assert result["exit_code"] == 125
    assert "part of the sandbox's output was lost" in result["error"]
    [sandbox] = account.sandboxes()
    assert (sandbox["state"], len(sandbox["commands"])) == ("destroyed", 1)


def test_a_broken_stream_is_resumed_exactly_or_loses_the_run(account, maker):
    account.set_faults(cut_streams=1)
    result = account.run(LARGE_OUTPUT)
    # Only E2B keeps no log to read on from.
    if maker == "e2b":
        assert result["exit_code"] == 125
    else:
        assert (result["status"], result["stdout_bytes_total"]) == ("success", 3_000_000)
    assert account.states() == ["destroyed"]


def test_a_named_sandbox_keeps_its_disk_but_not_its_network(account, maker):
    flags = ["--sandbox-name", "notes", "--remote-workspace", "~/notes", "--write"]
    account.output("open('a.txt', 'w').write('kept')", *flags, "--network")
    assert "running" not in account.states()
    assert account.output("print(open('a.txt').read())", *flags) == "kept\n"
    last = account.sandboxes()[-1]
    assert (last["network"], last["labels"]["toolcell-name"]) == (False, "notes")
    assert len(account.sandboxes()) == (2 if maker == "modal" else 1)

    remove = ["sandboxes", "remove", "notes", "--backend", maker]
    code, stdout, _ = account.toolcell(*remove)
    assert (code, stdout.split()[1:]) == (0, ["removed", "notes"])
    assert set(account.states()) == {"destroyed"}
    assert "no sandbox named notes" in account.toolcell(*remove)[2]


def test_sandboxes_are_reaped_by_their_label(account, maker):
    with begin(account) as process:
        listed = json.loads(account.toolcell("sandboxes", "list", "--json", "--backend", maker)[1])
        assert [sandbox["is_running"] for sandbox in listed] == [True]
        code, stdout, _ = account.toolcell("sandboxes", "reap", "--all", "--backend", maker)
        assert (code, stdout) == (0, f"{listed[0]['id']}\tended\t-\n")
    assert (process.returncode, account.states()) == (125, ["destroyed"])


def test_the_lease_is_renewed_until_the_lifetime_is_over(account, maker):
    """The host's shortest lease is ten minutes, so this test takes the host's place."""
    package = REPOSITORY / "sandboxes/hosted/python"
    sdk = {"vercel": "vercel-sandbox"}.get(maker, maker)
    version = re.search(rf"(?m)^{sdk}==(.*)", (SDKS / "installed.txt").read_text())[1]
    spec = {"id": "1", "name": None, "image": "mine:2", "memory_mib": 600, "network": False}
    spec |= {"lease_seconds": 1, "lifetime_seconds": 3}
    spec["command"] = f"exec python3 {package}/toolcell_hosted/shim.py"
    request = {
        "maker": {
            "name": maker,
            "title": maker,
            "sdk": sdk,
            "sdk_version": version,
            "key_variables": [],
        },
        "action": {"kind": "serve", "spec": spec, "lock_folder": ""},
    }
    code = f"from toolcell_hosted.main import main; main({request!r})"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    variables = {**account.variables, "PYTHONPATH": str(package)}
    with subprocess.Popen(
        [SDKS / "bin/python", "-B", "-c", code], env=variables, **pipes
    ) as adapter:
        assert b"reached its --sandbox-lifetime of 3 s" in adapter.stderr.read()
    [sandbox] = account.sandboxes()
    assert sandbox["state"] == "destroyed"
    # Modal's lease is its idle timeout, which needs no request.
    assert sandbox["renewals"] >= (maker != "modal")
