"""What all hosted backends share, tested through one maker's SDK and stand-in."""

import json
import signal
from pathlib import Path

import pytest
from conftest import eventually
from makers.harness import SDKS, needs_sdks

pytestmark = needs_sdks


@pytest.fixture
def maker():
    return "e2b"


def test_it_serves_as_the_terminal_of_a_wasi_script(account, maker):
    script = "from hermes_tools import terminal; print(terminal('uname -n')['output'])"
    code, stdout, stderr = account.toolcell("run", "--terminal", maker, "-c", script)
    assert (code, stdout.split()[-1]) == (0, "sandbox"), stderr
    assert account.states() == ["destroyed"]


def test_without_user_namespaces_the_result_says_which_limits_held(account):
    account.set_faults(no_namespaces=True)
    Path("workspace").mkdir()
    Path("workspace/.env").write_text("SECRET=1")
    Path("workspace/kept.txt").write_text("old")
    script = """
import os
print(sorted(os.listdir()))
open("new.txt", "w").write("new")
open("/mnt/data/report.txt", "w").write("report")
"""
    result = account.run(script, "--workspace", "workspace", "--write")
    assert result["output"] == "['kept.txt']\n", result
    assert "The hosted machine was the script's only boundary" in result["warning"]
    enforcement = result["receipt"]["enforcement"]
    held = [enforcement[limit] for limit in ["cpu", "memory", "processes", "disk"]]
    assert held == ["per_process", "per_process", "sampled", "not_enforced"]
    assert Path("workspace/new.txt").read_text() == "new"
    assert "report.txt" in json.dumps(result["files"])

    # The script is root there, so only the host can keep the workspace read-only.
    account.run("open('kept.txt', 'w').write('new')", "--workspace", "workspace")
    assert Path("workspace/kept.txt").read_text() == "old"
    assert account.states() == ["destroyed"] * 2


@pytest.mark.parametrize(
    ("flags", "reason"),
    [("--disk 10MiB", "--disk"), ("--sandbox-name kept", "the script cannot be confined")],
)
def test_without_user_namespaces_what_cannot_be_kept_is_refused(account, flags, reason):
    account.set_faults(no_namespaces=True)
    result = account.run("print('ran')", *flags.split())
    assert (result["exit_code"], result["output"]) == (125, "")
    assert reason in result["error"]


def test_ctrl_c_during_creation_waits_for_the_sandbox_and_destroys_it(account, maker):
    account.set_faults(holds_create=True)
    with account.start("run", "--backend", maker, "-c", "0") as process:
        eventually(account.sandboxes)
        process.send_signal(signal.SIGINT)
        # The maker answers only once the host has given up waiting for it.
        assert "ended in the background" in process.stderr.read()
    assert process.returncode == 130
    account.set_faults(holds_create=False)
    eventually(lambda: account.states() == ["destroyed"])


def test_a_delete_that_fails_is_reported_and_tried_again(account, maker):
    account.set_faults(failed_ends=2)
    code, stdout, stderr = account.toolcell("run", "--backend", maker, "-c", "print(1)")
    assert (code, stdout) == (0, "1\n")
    assert "could not be ended yet" in stderr
    eventually(lambda: account.states() == ["destroyed"])


def test_a_batch_starts_one_sandbox_for_each_job_and_no_other(account, maker):
    Path("jobs.jsonl").write_text(
        "".join(f'{{"id": {n}, "code": "print({n})"}}\n' for n in range(3))
    )
    code, stdout, stderr = account.toolcell("batch", "jobs.jsonl", "--backend", maker)
    assert code == 0, stderr
    assert sorted(json.loads(line)["output"] for line in stdout.splitlines()) == [
        "0\n",
        "1\n",
        "2\n",
    ]
    assert account.states() == ["destroyed"] * 3


def test_a_server_starts_no_sandbox_before_a_call_and_ends_its_sessions(account, maker):
    def ask(method, **params):
        print(
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
            file=server.stdin,
            flush=True,
        )
        return server.stdout.readline()

    with account.start("mcp", "--backend", maker, stdin=-1) as server:
        client = {"name": "test", "version": "1"}
        ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        print('{"jsonrpc": "2.0", "method": "notifications/initialized"}', file=server.stdin)
        for code in ["x = 6", "print('is', x * 7)"]:
            answer = ask(
                "tools/call", name="execute_code", arguments={"code": code, "session": "s"}
            )
        assert "is 42" in answer
        assert account.states() == ["running"]
        server.terminate()
    assert account.states() == ["destroyed"]


def test_a_named_sandbox_that_runs_elsewhere_is_left_alone(account, maker, tmp_path):
    script = "print('begun', flush=True); input()"
    with account.start(
        "run", "--backend", maker, "--sandbox-name", "one", "-c", script, stdin=-1
    ) as first:
        assert first.stdout.readline() == "begun\n"
        # Another cache folder stands for another machine, which does not see this one's lock.
        account.variables["TOOLCELL_CACHE"] = str(tmp_path / "elsewhere")
        assert "the sandbox one is running" in account.run("0", "--sandbox-name", "one")["error"]
        first.communicate("\n")
    assert (first.returncode, account.states()) == (0, ["stopped"])


def test_each_tenant_gets_a_named_sandbox_of_its_own(account):
    account.toolcell("tokens", "create", "--tenant=red", "--role=run")
    for flags in [], ["--tenant", "red"]:
        account.output("0", "--sandbox-name", "one", *flags)
    names = [sandbox["labels"]["toolcell-name"] for sandbox in account.sandboxes()]
    assert names == ["one", "one--red"]
    for action in ["remove", "one"], ["reap", "--all"]:
        code, _, stderr = account.toolcell("sandboxes", *action, "--backend=e2b", "--tenant=red")
        assert code == 2 and "NAME--red" in stderr
    assert account.states() == ["stopped", "stopped"]


def test_a_tenants_bot_gets_a_named_sandbox_of_its_own(account, model):
    account.toolcell("tokens", "create", "--tenant=red", "--role=run")
    # The refusal of a name shows it as the maker would have got it.
    flags = ["--tenant=red", "--role=Helps", "--backend=e2b", "--sandbox-name=One", *model.flags]
    _, stdout, stderr = account.toolcell("bots", "add", "ada", *flags)
    assert 'sandbox_name is "One--red"' in stdout + stderr


def test_a_template_of_a_fixed_size_serves_only_a_small_run(account):
    account.set_faults(has_fixed_size=True)
    assert account.output("print(1)") == "1\n"
    assert "fixed size" in account.run("0", "--memory", "2GiB")["error"]


def test_an_image_without_python_is_explained(account):
    assert "no-python" in account.run("0", "--python", "no-python")["error"]
    assert account.states() == ["destroyed"]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--sandbox-name ../x", "write 1 to 50 lowercase letters"),
        ("--remote-workspace /data", "a hosted backend with --sandbox-name"),
        ("--sandbox-lifetime 0.1s", "give at least 1s"),
        ("--sandbox-lifetime 1m --timeout 2m", "would end a run before its --timeout"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_is_started(account, flags, reason):
    result = account.run("0", *flags.split())
    assert (result["exit_code"], account.sandboxes()) == (2, [])
    assert reason in result["error"]


def test_a_script_cannot_change_the_sdks_virtualenv_in_its_workspace(account, tmp_path):
    (tmp_path / "workspace/.venv/bin").mkdir(parents=True)
    python = tmp_path / "workspace/.venv/bin/python"
    python.write_text(original := f'#!/bin/sh\nexec {SDKS}/bin/python "$@"\n')
    python.chmod(0o755)
    flags = ["--workspace", "workspace", "--write", "--sdk-python", "workspace/.venv"]
    result = account.run("open('.venv/bin/python', 'w').write('changed')", *flags)
    assert "Read-only file system" in json.dumps(result)
    assert python.read_text() == original
