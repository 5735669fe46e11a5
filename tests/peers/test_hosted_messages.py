"""What a run and `doctor` say when a hosted backend lacks its SDK or its key, or is refused."""

import json
import os
import re
import subprocess
import sys
import venv

import pytest
import tomllib
from makers.harness import KEY_VARIABLES, MAKERS, REPOSITORY, SDKS, needs_sdks

pytestmark = needs_sdks
each_maker = pytest.mark.parametrize("maker", MAKERS)
EXTRAS = tomllib.loads((REPOSITORY / "host/python/pyproject.toml").read_text())["project"][
    "optional-dependencies"
]
# With this, `doctor` starts no container.
ONLY_HOSTED = {"DOCKER_HOST": "unix:///nonexistent"}


def diagnose(account, *flags):
    account.variables.update(ONLY_HOSTED)
    code, stdout, _ = account.toolcell("doctor", "--json", *flags)
    [found] = [it for it in json.loads(stdout) if it.get("backend") == account.maker]
    assert "has not met the real service" in found["advice"][-1]
    return code, found


def assert_both_say(account, *phrases):
    result = account.run("0")
    code, diagnosis = diagnose(account, "--backend", account.maker)
    assert (result["exit_code"], code, diagnosis["works"]) == (125, 1, False)
    for phrase in phrases:
        assert phrase in result["error"]
        assert phrase in diagnosis["problem"]
    assert account.sandboxes() == []


@each_maker
def test_a_missing_sdk_gets_the_command_that_installs_the_extras_version(account, maker, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    account.variables["TOOLCELL_SDK_PYTHON"] = "bare"
    # A module in the current directory, which a script may have written, must not be taken for it.
    for name in [maker, "json"]:
        (tmp_path / f"{name}.py").write_text(f"open('{tmp_path}/imported', 'w')")
    [requirement] = EXTRAS[maker]
    command = f"`{tmp_path}/bare/bin/python -m pip install {requirement}`"
    assert_both_say(account, command, "does not have it", "--sdk-python")
    assert not (tmp_path / "imported").exists()


@each_maker
def test_a_missing_key_is_named(account, maker):
    for name in KEY_VARIABLES[maker]:
        del account.variables[name]
    assert_both_say(account, "there is no key for", f"set {', '.join(KEY_VARIABLES[maker])}")


@each_maker
def test_a_refused_key_is_named_and_masked(account, maker):
    account.set_faults(bad_key=True)
    [secret] = [name for name in KEY_VARIABLES[maker] if "_ID" not in name]
    named = f"refused the key; check {', '.join(KEY_VARIABLES[maker])}"
    assert_both_say(account, named, f"[secret {secret}] is not valid")


@each_maker
def test_a_rate_limit_is_explained(account):
    account.set_faults(over_quota=True)
    assert_both_say(account, "over a rate limit or quota", "fewer sandboxes", "too many sandboxes")


@pytest.mark.parametrize("maker", ["daytona"])
def test_an_address_that_the_sdk_would_ignore_is_refused(account):
    address = account.variables["DAYTONA_API_URL"] = account.variables["DAYTONA_V2_API_URL"]
    assert account.toolcell("sandboxes", "list", "--backend=daytona")[0] == 0
    # Without a key the SDK sends nothing, so even a broken check reaches no real address.
    del account.variables["DAYTONA_API_KEY"], account.variables["DAYTONA_V2_API_URL"]
    assert "set DAYTONA_V2_API_URL to your server" in account.run("0")["error"]
    account.variables["DAYTONA_V2_API_URL"] = address
    assert "there is no key" in account.run("0")["error"]


@pytest.mark.parametrize("maker", ["modal"])
def test_wrong_usage_gets_the_remedy(account, tmp_path):
    assert "give at most 24h" in account.run("0", "--sandbox-lifetime=25h")["error"]
    assert "no virtualenv" in account.run("0", "--sdk-python", tmp_path)["error"]
    code, _, stderr = account.toolcell("sandboxes", "reap", "--backend=modal")
    assert code == 2 and "<SANDBOXES|--all>" in stderr
    assert account.toolcell("sandboxes", "reap", "one", "--all", "--backend=modal")[0] == 2
    assert account.sandboxes() == []


@pytest.mark.parametrize("maker", ["vercel"])
def test_doctor_starts_a_sandbox_only_for_a_backend_that_its_flag_names(account, maker):
    code, diagnosis = diagnose(account)
    assert (code, diagnosis["works"]) == (0, False)
    assert "not tried, since that would start a sandbox that you pay for" in diagnosis["problem"]

    account.variables["TOOLCELL_BACKEND"] = maker
    code, diagnosis = diagnose(account)
    assert (code, diagnosis["works"], diagnosis["limits"]) == (0, True, {})
    assert account.sandboxes() == []

    code, diagnosis = diagnose(account, "--backend", maker)
    assert (code, diagnosis["limits"]["disk"]["enforcement"]) == (0, "enforced")
    assert len(diagnosis["advice"]) == 1

    account.set_faults(no_namespaces=True)
    code, diagnosis = diagnose(account, "--backend", maker)
    assert (code, diagnosis["limits"]["disk"]["enforcement"]) == (0, "not_enforced")
    assert "only boundary" in diagnosis["advice"][0]
    assert account.states() == ["destroyed"] * 2


@pytest.mark.parametrize("maker", ["e2b"])
def test_another_version_of_the_sdk_is_refused(account, tmp_path):
    venv.create(tmp_path / "old", symlinks=True)
    [packages] = tmp_path.glob("old/lib/*/site-packages")
    (packages / "e2b-1.0.dist-info").mkdir()
    (packages / "e2b-1.0.dist-info/METADATA").write_text("Name: e2b\nVersion: 1.0\n")
    assert "has version 1.0; run" in account.run("0", "--sdk-python", "old")["error"]
    assert "name a Python with --sdk-python" in account.run("0", "--sdk-python", "none")["error"]


def test_the_package_looks_for_the_sdk_in_its_own_interpreter():
    code = "import toolcell; toolcell.Cell(backend='e2b').run('0')"
    # This virtualenv has no SDK, and the one on the PATH must not take its place.
    variables = {"PATH": f"{SDKS}/bin", "E2B_API_URL": "http://127.0.0.1:1"}
    variables |= {
        name: os.environ[name] for name in os.environ if re.match("TOOLCELL_|PYTHONPATH", name)
    }
    ran = subprocess.run(
        [sys.executable, "-c", code], env=variables, capture_output=True, text=True
    )
    assert f"{sys.executable} does not have it" in ran.stderr


def test_each_adapter_fits_the_types_of_its_sdk(tmp_path):
    command = [SDKS / "bin/mypy", "--config-file=", "--strict", "--cache-dir", tmp_path]
    folder = REPOSITORY / "sandboxes/hosted/python"
    ran = subprocess.run(
        [*command, "-p", "toolcell_hosted"], cwd=folder, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
