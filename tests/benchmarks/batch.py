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

STARTS = 1000


def bare_rate(python, starts=STARTS):
    """Returns how many times a second Python starts and prints, on all cores."""
    cores = len(os.sched_getaffinity(0))
    command = ["xargs", f"-P{cores}", "-n1", python, "-I", "-S", "-c", "print(1)"]
    started = time.perf_counter()
    assert subprocess.check_output(command, input=b"x\n" * starts) == b"1\n" * starts
    return starts / (time.perf_counter() - started)


def batch_rate(toolcell, size):
    """Returns how many trivial jobs a second a batch runs, and its peak resident memory in MiB."""
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "TOOLCELL_HOME": folder}
        subprocess.run([toolcell, "run", "-c", "0"], check=True, env=environment)
        jobs, results = Path(folder, "jobs"), Path(folder, "results")
        with jobs.open("w") as file:
            file.writelines(
                json.dumps({"id": n, "code": f"print({n})"}) + "\n" for n in range(size)
            )
        started = time.perf_counter()
        process = subprocess.Popen([toolcell, "batch", jobs, "--out", results], env=environment)
        usage = os.wait4(process.pid, 0)[2]
        rate = size / (time.perf_counter() - started)
        with results.open() as file:
            assert sum(job["output"] == f"{job['id']}\n" for job in map(json.loads, file)) == size
    return rate, usage.ru_maxrss / 1024


if __name__ == "__main__":
    toolcell, python, *sizes = sys.argv[1:]
    for size in map(int, sizes or [10_000, 100_000]):
        bare = bare_rate(python)
        rate, peak = batch_rate(toolcell, size)
        print(
            f"{size} jobs: {rate:.0f} a second, {rate / bare:.1f} times bare Python's",
            f"{bare:.0f}; peak {peak:.0f} MiB",
        )
