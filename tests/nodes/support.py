"""What the tests and benchmarks of several nodes share."""

import json
import os
import subprocess
import time
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
TOOLCELL = os.environ.get("TOOLCELL_TEST_BINARY", str(TARGET / "debug/toolcell"))
TOKENS = {"TOOLCELL_TOKEN": "test-token-1234", "TOOLCELL_APPROVAL_TOKEN": "approval-token-5678"}


def output_of(*command, **options):
    return subprocess.check_output([str(word) for word in command], text=True, **options).strip()


def eventually(what, holds, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := holds()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    return found


def get(url):
    """Returns the JSON at a node's URL, or None if the node does not answer with any."""
    request = Request(url, headers={"Authorization": f"Bearer {TOKENS['TOOLCELL_TOKEN']}"})
    try:
        return json.load(build_opener(ProxyHandler({})).open(request, timeout=5))
    except OSError:
        return None


def write_jobs(folder, jobs):
    Path(folder, "jobs.jsonl").write_text("".join(json.dumps(job) + "\n" for job in jobs))


def start_batch(folder, *flags, toolcell=TOOLCELL):
    """Starts `toolcell batch` on the jobs in a folder, with a home of its own there."""
    env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    env |= {"TOOLCELL_HOME": str(Path(folder, "client")), **TOKENS}
    command = [toolcell, "batch", "jobs.jsonl", "--out", "results.jsonl", *flags]
    return subprocess.Popen(command, cwd=folder, env=env)


def read_results(folder):
    return [json.loads(line) for line in Path(folder, "results.jsonl").read_text().splitlines()]
