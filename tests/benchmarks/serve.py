"""`toolcell serve` under load. Usage: serve.py TOOLCELL crowd|latency|soak [RUNS]"""

import fcntl
import http.client
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CORES = len(os.sched_getaffinity(0))
# Each with its weight, its request and the status that it must end with.
MIX = [
    (600, {"code": "print(1)"}, "success"),
    (
        150,
        {"code": "import host_tools as t; t.write_file('a', 'x' * 9999); t.read_file('a')"},
        "success",
    ),
    (100, {"code": "console.log([1].map((n) => n))", "lang": "javascript"}, "success"),
    (60, {"code": "1 / 0"}, "error"),
    (60, {"code": "n = globals().get('n', 0) + 1", "session": "kept"}, "success"),
    (10, {"code": "print('x' * 200_000)"}, "success"),
    (5, {"code": "while True: pass", "cpu_time": 0.02}, "timeout"),
    (5, {"code": "import time; time.sleep(99)", "timeout": 0.02}, "timeout"),
    (5, {"code": "x = []\nwhile True: x.append(bytes(1 << 20))", "memory": "48MiB"}, "error"),
    (5, {"code": "open('f', 'wb').write(bytes(2 << 20))", "disk": "1MiB"}, "error"),
]
own = threading.local()


def execute(request):
    if not hasattr(own, "connection"):
        own.connection = http.client.HTTPConnection(address)
    headers = {"Authorization": "Bearer benchmark-token", "Content-Type": "application/json"}
    own.connection.request("POST", "/v1/execute", json.dumps(request).encode(), headers)
    return json.load(own.connection.getresponse())


def footprint():
    status = dict(re.findall(r"(\w+):\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text()))
    return {
        "MiB": (int(status["RssAnon"]) + int(status["VmPTE"])) // 1024,
        "descriptors": len(os.listdir(f"/proc/{server.pid}/fd")),
        "threads": int(status["Threads"]),
        "temporary files": len(list(Path(folder, "tmp").rglob("*"))),
        "journal MiB": sum(it.stat().st_size for it in Path(folder, "state").iterdir()) >> 20,
    }


def crowd(runs=1000):
    """Sandboxes that all wait for a tool, which waits for a lock that is held here."""
    before = footprint()
    with open(f"{folder}/lock", "w") as lock, ThreadPoolExecutor(runs) as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)
        results = []
        for _ in range(runs):
            results.append(pool.submit(execute, {"code": "import host_tools; host_tools.wait()"}))
            # The server closes connections once too many have yet to show their token.
            time.sleep(0.005)
        waiting = Path(folder, "waiting")
        while not (waiting.exists() and waiting.stat().st_size == runs) and not any(
            it.done() for it in results
        ):
            time.sleep(0.1)
        print(f"{runs} waiting: {footprint()}, from {before}")
        fcntl.flock(lock, fcntl.LOCK_UN)
    assert {it.result().get("status") for it in results} == {"success"}, results[-1].result()


def latency(runs=2000):
    for spinners in (0, CORES, 3 * CORES):
        for _ in range(spinners):
            threading.Thread(
                target=execute,
                args=[{"code": "while True: pass", "session": f"spin-{_}-{spinners}"}],
                daemon=True,
            ).start()
        time.sleep(0.5)
        samples = []
        for _ in range(runs):
            started = time.perf_counter()
            assert execute({"code": "print(1)"})["output"] == "1\n"
            samples.append((time.perf_counter() - started) * 1e3)
        samples.sort()
        print(
            f"{spinners} more spinning: median {samples[runs // 2]:.1f} ms, p99 {samples[runs * 99 // 100]:.1f} ms"
        )


def soak(runs=100_000):
    def one(kind):
        result = execute(kind[1])
        assert result.get("status") == kind[2], (kind, result)

    rng = random.Random(1)
    with ThreadPoolExecutor(8) as pool:
        for tenth in range(1, 11):
            list(pool.map(one, rng.choices(MIX, [it[0] for it in MIX], k=runs // 10)))
            print(f"{tenth * runs // 10} runs: {footprint()}", flush=True)


with tempfile.TemporaryDirectory() as folder:
    Path(folder, "tmp").mkdir()
    wait = "command = ['/bin/sh', '-c', 'echo >>waiting; exec flock --shared lock true']"
    Path(folder, "config.toml").write_text(f"[tool.wait]\n{wait}\n[effects.wait]\nread_only = true")
    settings = {
        "TOOLCELL_HOME": folder,
        "TOOLCELL_TOKEN": "benchmark-token",
        "TMPDIR": f"{folder}/tmp",
    }
    command = [
        os.path.abspath(sys.argv[1]),
        "serve",
        "--listen=127.0.0.1:0",
        "--jobs=1000",
        "--cpu-time=300s",
    ]
    server = subprocess.Popen(
        command, cwd=folder, env=os.environ | settings, stderr=subprocess.PIPE, text=True
    )
    try:
        address = re.search(r"http://(\S+)", server.stderr.readline())[1]
        assert execute({"code": "0"})["status"] == "success"
        {"crowd": crowd, "latency": latency, "soak": soak}[sys.argv[2]](*map(int, sys.argv[3:]))
    finally:
        threading.excepthook = lambda _: None
        server.kill()
        server.wait()
