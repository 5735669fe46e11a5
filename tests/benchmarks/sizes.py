"""What ten times the input costs, and what a refusal costs, with the host's memory capped.

Usage: sizes.py TOOLCELL
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TOOLCELL = ["prlimit", f"--data={1 << 30}", str(Path(sys.argv[1]).resolve())]
ROUNDS = 7
CONFIG = """
secret = ["TOKEN=a-secret-value"]
[tool.endless]
command = ["yes"]
read_only = true
"""
TOOLS = "from host_tools import *\n"


def run(code, *flags):
    Path("script.py").write_text(code)
    return ["run", "script.py", "--workspace=work", "--dry-run", "--json", *flags]


def batch(line):
    Path("jobs").write_text(line + "\n")
    return ["batch", "jobs"]


def script(size):
    return run("x = 'twenty-five bytes.'\n" * (size // 25) + "print('fine')")


def argument(size):
    return run(f"{TOOLS}patch('short', 'a', 'b' * {size}); print('fine')")


def result(size, *flags):
    Path("work/long").write_text("twenty-five bytes a line\n" * (size // 25))
    return run(f"{TOOLS}assert len(read_file('long')['content']) == {size}; print('fine')", *flags)


def frame(size):
    return result(size, "--backend=local")


def job(size):
    records = [{"number": 1234567890123}] * (size // 27)
    return batch(json.dumps({"id": 1, "code": "print('fine')", "input": records}))


def hunks(size):
    lines = range(size // 25)
    Path("work/long").write_text("".join(f"{line:024}\n" for line in lines))
    changes = "".join(f"@@\n-{line:024}\n+new\n" for line in lines[::100])
    patch = f"*** Begin Patch\n*** Update File: long\n{changes}*** End Patch"
    return run(f"{TOOLS}patch(mode='patch', patch={patch!r}); print('fine')")


def output(size):
    return run(f"print('a-secret-value, and more\\n' * {size // 25}, 'fine')")


def vast(*command):
    with open("vast", "w") as file:
        file.write("#" * 1000)
        file.truncate(2 << 30)
    return [*command, "vast"]


USUAL_BYTES = {
    script: 100_000,
    argument: 1_000_000,
    result: 1_000_000,
    frame: 1_000_000,
    job: 1_000_000,
    hunks: 1_000_000,
    output: 5_000_000,
}
HUGE_FRAME = "import os, toolcell_guest.rpc as r; os.write(r.transport._requests_fd, b'\\xff' * 8)"
REFUSALS = {
    "a 2 GiB script": (lambda: vast("run"), "limit"),
    "a 2 GiB batch line": (lambda: vast("batch"), "limit"),
    "a 64 MiB argument": (lambda: argument(64 << 20), "limit"),
    "an endless result": (lambda: run(f"{TOOLS}endless()"), "more than"),
    "a 4 GiB frame": (
        lambda: run(f"{TOOLS}{HUGE_FRAME}; endless()", "--backend=local"),
        "bad request",
    ),
    "JSON 100,000 deep": (
        lambda: batch('{"id":1,"input":' + "[" * 10**5 + "]" * 10**5 + "}"),
        "recursion limit",
    ),
    "8,000,000 JSON values": (
        lambda: batch('{"id":1,"input":[' + "0," * 8 * 10**6 + "0]}"),
        "values",
    ),
}


def cost(arguments, expected):
    """The median milliseconds, and the peak MiB."""
    times = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        timed = ["time", "--quiet", "--format=%M", "--output=peak", *TOOLCELL, *arguments]
        ran = subprocess.run(timed, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        times.append(1000 * (time.perf_counter() - started))
        assert expected in ran.stdout + ran.stderr, ran.stdout[:500] + ran.stderr[:500]
        assert (ran.returncode == 0) == (expected == "fine"), ran.stdout[:500]
    return statistics.median(times), int(Path("peak").read_text()) // 1024


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    os.environ["TOOLCELL_HOME"] = folder
    Path("config.toml").write_text(CONFIG)
    Path("work").mkdir()
    Path("work/short").write_text("a")
    empty, peak = cost(script(0), "fine")
    print(f"an empty run: {empty:.0f} ms, {peak} MiB")
    for case, size in USUAL_BYTES.items():
        (least, _), (usual, _), (tenfold, peak) = (
            cost(case(it), "fine") for it in (25, size, 10 * size)
        )
        print(
            f"{case.__name__}: {size:,} bytes add {usual - least:.0f} ms, and ten times that",
            f"{(tenfold - least) / (usual - least):.1f} times as much; {peak} MiB",
        )
    for name, (prepare, cause) in REFUSALS.items():
        taken, peak = cost(prepare(), cause)
        print(f"{name}: refused in {taken:.0f} ms, {taken / empty:.1f} empty runs; {peak} MiB")
