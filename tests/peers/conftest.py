import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx2
import pytest
from chats.harness import Gateway
from scripted_model import ScriptedModel

pytest_plugins = ["browser_rig", "makers.harness", "openapi_support"]

HERE = Path(__file__).parent
# Each of these interpreters has one generation of the official MCP SDK.
PYTHONS = {"current": sys.executable, "older": os.environ.get("OLDER_MCP_PYTHON")}
APPROVER = {"Authorization": "Bearer approval-token-5678"}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLCELL_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def user(tmp_path, monkeypatch):
    """Gives the user an empty home folder, so that no real config of a client is read or changed."""
    (tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    for variable in ["XDG_CONFIG_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME"]:
        monkeypatch.delenv(variable, raising=False)
    return tmp_path / "user"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def bank(home):
    shutil.copy(HERE.parent / "suite/bank.toml", home / "config.toml")


def paid():
    """Whom the bank's tool has paid, in order."""
    return re.findall(r'"to":"(.*?)"', Path("paid").read_text())


def run(code, *flags):
    ran = subprocess.run(["toolcell", "run", "--json", "-c", code, *flags], capture_output=True)
    return json.loads(ran.stdout)


def output(code, *flags):
    result = run(code, *flags)
    assert result["status"] == "success", result
    return result["output"]


def command(*words, code=0):
    """Runs a command with --json, and returns what it prints."""
    ran = subprocess.run(
        ["toolcell", *words, "--json"], capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    assert ran.returncode == code, ran.stdout + ran.stderr
    return json.loads(ran.stdout)


def eventually(holds):
    deadline = time.monotonic() + 60
    while not (found := holds()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def in_background():
    """Runs HTTP servers in threads until the test ends."""
    started = []

    def start(server):
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        started.append(server)
        return server

    yield start
    for server in started:
        server.shutdown()
        server.server_close()


@pytest.fixture
def model(in_background):
    return in_background(ScriptedModel())


@pytest.fixture
def gateway_on(home, model, tmp_path):
    """Makes a gateway for drivers' classes, unstarted. It must break no rule of their platforms."""
    made, drivers = [], []

    def make(*classes):
        for driver_class in classes:
            drivers.append(driver_class(tmp_path))
        made.append(Gateway(drivers[-len(classes) :], model, home))
        return made[-1]

    yield make
    for gateway in made:
        gateway.kill()
    for driver in drivers:
        driver.close()
    assert [line for driver in drivers for line in driver.violations] == []
    for gateway in made:
        assert "panicked" not in gateway.log()


@pytest.fixture
def serve():
    started = []

    def start(*flags, token="test-token-1234"):
        command = ["toolcell", "serve", "--listen", "127.0.0.1:0", *flags]
        env = {**os.environ, "TOOLCELL_TOKEN": token}
        env["TOOLCELL_APPROVAL_TOKEN"] = APPROVER["Authorization"].split()[1]
        process = subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True)
        started.append(process)
        # A warning from work in the background, such as a bot's, can come before the address.
        said = ""
        while not (found := re.search(r"http://\S+", said)):
            line = process.stderr.readline()
            assert line, f"the server has ended without an address: {said}"
            said += line
        address = found[0]
        token = token or process.stderr.readline().split()[-1]
        headers = {"Authorization": f"Bearer {token}"}
        client = httpx2.Client(base_url=address, headers=headers, timeout=120, trust_env=False)
        client.process = process
        return client

    yield start
    for process in started:
        process.kill()
        process.wait()
