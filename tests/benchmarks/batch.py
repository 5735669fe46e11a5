"""A batch's rate against starting bare Python on the same cores, and its memory at two sizes.

Usage: batch.py TOOLCELL PYTHON [SIZE...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

toolcell, python, *sizes = sys.argv[1:]
STARTS = 1000

with tempfile.TemporaryDirectory() as folder:
    os.environ["TOOLCELL_HOME"] = folder
    subprocess.run([toolcell, "run", "-c", "0"], check=True)
    for size in map(int, sizes or [10_000, 100_000]):
        started = time.perf_counter()
        bare = [
            "xargs",
            f"-P{len(os.sched_getaffinity(0))}",
            "-n1",
            python,
            "-I",
            "-S",
            "-c",
            "print(1)",
        ]
        assert subprocess.check_output(bare, input=b"x\n" * STARTS) == b"1\n" * STARTS
        bare_rate = STARTS / (time.perf_counter() - started)

        jobs, results = Path(folder, f"jobs-{size}"), Path(folder, f"results-{size}")
        with jobs.open("w") as file:
            file.writelines(
                json.dumps({"id": n, "code": f"print({n})"}) + "\n" for n in range(size)
            )
        started = time.perf_counter()
        usage = os.wait4(subprocess.Popen([toolcell, "batch", jobs, "--out", results]).pid, 0)[2]
        rate = size / (time.perf_counter() - started)
        with results.open() as file:
            assert sum(it["output"] == f"{it['id']}\n" for it in map(json.loads, file)) == size
        print(
            f"{size} jobs: {rate:.0f} a second, {rate / bare_rate:.1f} times bare Python's",
            f"{bare_rate:.0f}; peak {usage.ru_maxrss / 1024:.0f} MiB",
        )
