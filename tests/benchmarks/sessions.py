"""What a fork of a large session costs, and how much memory idle sessions take.

Usage: sessions.py [SESSIONS], with the toolcell package installed.
"""

import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import toolcell

ROUNDS = 15
STATES = {
    "50 MB of bytes": "import os; data = os.urandom(50_000_000)",
    "a data frame of 50 MB": (
        "import numpy, pandas; data = pandas.DataFrame(numpy.random.rand(625_000, 10))"
    ),
    "50 MB of small objects": "data = [{'id': n, 'name': str(n)} for n in range(270_000)]",
    "a file of 50 MB": "data = [open('f', 'ab').write(b'x' * 1_000_000) for _ in range(50)]",
}


def milliseconds(work):
    started = time.perf_counter()
    outcome = work()
    return (time.perf_counter() - started) * 1000, outcome


def compare_fork(cell, title, code):
    """Times a fork with its first run, against building the same state in a new session."""
    forks, builds = [], []
    for _ in range(ROUNDS):
        with cell.session() as base:
            elapsed, built = milliseconds(lambda base=base: base.run(code + "\nlen(data)"))
            builds.append(elapsed)
            fork = cell.session()
            elapsed, copied = milliseconds(
                lambda base=base, fork=fork: base.fork(fork.name).run("len(data)")
            )
            forks.append(elapsed)
            assert copied.value == built.value > 0 and fork.end()
    fork, build = statistics.median(forks), statistics.median(builds)
    print(f"{title}: a fork takes {fork:.0f} ms, {fork / build:.2f} of building it again")


def megabytes(field):
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) * 1024 / 1e6


def measure_idle(count):
    with tempfile.TemporaryDirectory() as home:
        cell = toolcell.Cell(home=home, keep_sessions=True)
        cell.run("0")
        before = megabytes("VmRSS")
        code = "rows = list(range(1000)); open('f', 'w').write(str(n))"
        for n in range(count):
            assert cell.run(code, session=str(n), inputs={"n": n}).status == "success"
        after, peak = megabytes("VmRSS"), megabytes("VmHWM")
        files = [path.stat().st_size for path in Path(home).glob("state/sessions/*/*")]
        wakes = []
        for n in range(0, count - 100, count // 50):
            elapsed, woken = milliseconds(lambda n=n: cell.run("open('f').read()", session=str(n)))
            assert woken.value == str(n)
            wakes.append(elapsed)
        print(
            f"{count} idle sessions: {after:.0f} MB, {after / before:.1f} times a host with none;",
            f"peak {peak:.0f} MB; {statistics.mean(files) / 1e3:.0f} kB each on disk;",
            f"waking one takes {statistics.median(wakes):.1f} ms",
        )
        cell.close()


if __name__ == "__main__":
    measure_idle(int(sys.argv[1]) if sys.argv[1:] else 10_000)
    with tempfile.TemporaryDirectory() as home:
        os.chdir(home)
        cell = toolcell.Cell(home=home)
        for title, code in STATES.items():
            compare_fork(cell, title, code)
