"""Runs toolcell with a maker's real SDK, pointed at that maker's stand-in."""

import json
import os
import subprocess
import uuid
from pathlib import Path

import httpx2
import pytest

MAKERS = ["daytona", "modal", "vercel", "e2b"]
KEY_VARIABLES = {
    "daytona": ["DAYTONA_API_KEY"],
    "modal": ["MODAL_TOKEN_ID", "MODAL_TOKEN_SECRET"],
    "vercel": ["VERCEL_TOKEN", "VERCEL_PROJECT_ID", "VERCEL_TEAM_ID"],
    "e2b": ["E2B_API_KEY"],
}
REPOSITORY = Path(__file__).parents[3]
SDKS = Path(os.environ.get("TOOLCELL_TEST_RIGS", "/var/tmp/toolcell-rigs")) / "sdks"
needs_sdks = pytest.mark.skipif(
    not SDKS.exists() and "TOOLCELL_TEST_RIGS" not in os.environ,
    reason="needs the makers' SDKs, which tests/rigs/install provides",
)


@pytest.fixture(scope="session")
def stand_in_ports(tmp_path_factory):
    command = [SDKS / "bin/python", "-m", "makers", tmp_path_factory.mktemp("sandboxes")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], **pipes) as server:
        yield server.stdout.readline().decode().split()


@pytest.fixture
def account(maker, stand_in_ports, tmp_path):
    """A new account with `maker`. The test fails if it leaves a sandbox running there."""
    account = Account(maker, *stand_in_ports, tmp_path)
    yield account
    account.set_faults(holds_create=False)
    assert "running" not in account.states()


class Account:
    def __init__(self, maker, http_port, grpc_port, folder):
        self.maker, self.key = maker, f"e2b_{uuid.uuid4().hex}"
        self.client = httpx2.Client(base_url=f"http://127.0.0.1:{http_port}", trust_env=False)
        url = self.client.base_url
        # Only these variables are passed on, so that no SDK can find a real key, or a real address.
        self.variables = {
            **{name: os.environ[name] for name in os.environ if name.startswith("TOOLCELL_")},
            **{"PATH": os.environ["PATH"], "HOME": str(folder), "TOOLCELL_SDK_PYTHON": str(SDKS)},
            "DAYTONA_V2_API_URL": f"{url}/daytona",
            "MODAL_SERVER_URL": f"http://127.0.0.1:{grpc_port}",
            "VERCEL_SANDBOX_API_URL": f"{url}/vercel",
            "E2B_API_URL": f"{url}/e2b",
            "E2B_SANDBOX_URL": f"{url}/e2b/envd",
            **{name: "an-id" if "_ID" in name else self.key for name in KEY_VARIABLES[maker]},
        }

    def set_faults(self, **faults):
        """Changes how the stand-in treats this account, and returns what it has recorded."""
        return self.client.post(f"/control/{self.key}", json=faults).json()

    def sandboxes(self):
        return self.set_faults()["sandboxes"]

    def states(self):
        return [sandbox["state"] for sandbox in self.sandboxes()]

    def start(self, *words, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {**pipes, "env": self.variables, "text": True, **options}
        return subprocess.Popen(["toolcell", *words], **options)

    def toolcell(self, *words):
        """Returns the exit code, stdout and stderr."""
        with self.start(*words) as process:
            stdout, stderr = process.communicate()
        assert self.key not in stdout + stderr
        return process.returncode, stdout, stderr

    def run(self, code, *flags):
        words = ["run", "--json", "--backend", self.maker, "-c", code, *flags]
        return json.loads(self.toolcell(*words)[1])

    def output(self, code, *flags):
        result = self.run(code, *flags)
        assert result["status"] == "success", result
        return result["output"]
