"""The same work, with the same host functions, on toolcell and its peers, in turns.

Every script runs in a fresh sandbox, with the journal on and default limits. A sample is the mean
of runs made back to back, so that no pool can refill in a pause, and a figure is the median of
its samples. The rows of a call and of the loop leave out the time of the start.
"""

import argparse
import contextlib
import functools
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass

from batch import bare_rate, batch_rate
from runners import FLEET, RUNNERS

# This is as many writes as the default limits allow.
CALLS = 1000
SAMPLE_SECONDS = 0.2
BATCH_JOBS = 5000
BARE_STARTS = 200
SANDBOXES = ("toolcell", "local", "hermes", "monty", "eryx")

CALL = "n = 0\nfor _ in range({}):\n    n += len(AWAIT {})\nprint(n)"
AUDIT = """bad = 0
for path in (AWAIT search_files(pattern="timeout"SEARCH))["files"]:
    bad += int("timeout: -1" in (AWAIT read_file(path=path))["content"])
print(bad)"""
LOOP = """def count():
    total = 0
    for n in range(2000000):
        total = (total + n * n) % 1000003
    return total
print(count())"""
GROUP = """import pandas
frame = pandas.DataFrame({"key": [n % 100 for n in range(10000)], "value": range(10000)})
print(frame.groupby("key")["value"].sum().max())"""


@dataclass
class Row:
    title: str
    # toolcell's time is shown as a multiple of this runner's.
    baseline: str
    runners: tuple[str, ...] = ("toolcell", "native")
    code: str = "print(1)"
    expected: int = 1
    # If this is set, the start's time is taken off, and the rest is divided by it.
    parts: int | None = None


ROWS = {
    "start": Row("a fresh print(1)", "monty", (*SANDBOXES, "native")),
    "read": Row(
        "a call of a read-only tool",
        "monty",
        SANDBOXES,
        CALL.format(CALLS, "web_search(query='x')"),
        CALLS,
        parts=CALLS,
    ),
    "write": Row(
        "a call of an undeclared tool",
        "monty",
        SANDBOXES,
        CALL.format(CALLS, "write_file(path='x')"),
        CALLS,
        parts=CALLS,
    ),
    "configs": Row(
        "search and read 100 configs",
        "monty",
        (*SANDBOXES, "own-tools"),
        AUDIT,
        sum("timeout: -1" in path.read_text() for path in FLEET.rglob("*.yaml")),
    ),
    "batch": Row("a job of a batch, on all cores", "native"),
    "process": Row("the whole toolcell run process", "native"),
    "loop": Row(
        "a CPU loop",
        "native",
        (*SANDBOXES, "native"),
        LOOP,
        sum(n * n for n in range(2000000)) % 1000003,
        parts=1,
    ),
    "pandas": Row(
        "import pandas, group 10,000 rows",
        "native",
        ("toolcell", "local", "native"),
        GROUP,
        sum(range(99, 10000, 100)),
    ),
    "idle": Row("an idle sandbox", "", ("toolcell",)),
}


class WrongOutput(Exception):
    pass


def seconds_each(run, expected):
    """Returns the mean time of runs made back to back."""

    def checked():
        printed = run()
        if printed.strip() != str(expected):
            raise WrongOutput(printed.strip() or "it printed nothing")

    # The first run of a turn pays for caches that the other runners have emptied.
    checked()
    runs = 0
    started = time.perf_counter()
    while (taken := time.perf_counter() - started) < SAMPLE_SECONDS:
        checked()
        runs += 1
    return taken / runs


def idle_bytes(command):
    speed = [command, "bench", "speed", "--backend", "wasi", "--rounds", "1", "--json"]
    return json.loads(subprocess.check_output(speed))["idle_sandbox_bytes"]


def sampler(name, runner, prepare, options):
    """Returns the function that takes one sample of a row on a runner."""
    row = ROWS[name]
    match name, runner:
        case "batch", "toolcell":
            return lambda: 1 / batch_rate(options.toolcell, BATCH_JOBS)[0]
        case "batch", "native":
            return lambda: 1 / bare_rate(options.python, BARE_STARTS)
        case "idle", _:
            return functools.cache(lambda: idle_bytes(options.toolcell))
        case "process", "toolcell":
            command = [options.toolcell, "run", "-c", row.code]
            run = functools.partial(subprocess.check_output, command, text=True)
        case _:
            run = prepare(row.code)
    return lambda: seconds_each(run, row.expected)


def measure(options):
    """Returns the figure of each row on each runner, and why any of them failed."""
    needs_start = any(ROWS[name].parts for name in options.rows)
    rows = dict.fromkeys(["start"] * needs_start + options.rows)
    failures = {}
    with contextlib.ExitStack() as stack:
        opened = functools.cache(lambda runner: RUNNERS[runner](stack, options.python))
        samplers = {
            (name, runner): sampler(name, runner, opened(runner), options)
            for name in rows
            for runner in options.runners
            if runner in ROWS[name].runners
        }
        samples = {key: [] for key in samplers}
        for _ in range(options.rounds):
            for key, take_sample in samplers.items():
                try:
                    if key not in failures:
                        samples[key].append(take_sample())
                except WrongOutput as error:
                    failures[key] = str(error).splitlines()[-1]
    medians = {key: statistics.median(samples[key]) for key in samples if key not in failures}
    figures = {}
    for (name, runner), median in medians.items():
        parts = ROWS[name].parts
        if not parts:
            figures[name, runner] = median
        elif ("start", runner) in medians:
            figures[name, runner] = (median - medians["start", runner]) / parts
    return figures, failures


def shown(name, figure):
    if name == "idle":
        return f"{figure / 1e6:.2f} MB"
    return f"{figure * 1e6:.1f} µs" if figure < 1e-3 else f"{figure * 1e3:.2f} ms"


def print_table(options, figures, failures):
    print(f"{'':33}", *(f"{runner:>10}" for runner in options.runners), "  toolcell's time")
    for name in options.rows:
        row = ROWS[name]
        cells = {
            runner: shown(name, figure) for (of, runner), figure in figures.items() if of == name
        }
        cells |= {runner: "fails" for of, runner in failures if of == name}
        ours, theirs = figures.get((name, "toolcell")), figures.get((name, row.baseline))
        ratio = f"  {ours / theirs:.3f} of {row.baseline}'s" if ours and theirs else ""
        if ratio and name == "batch":
            ratio += f", or {theirs / ours:.1f} times its rate"
        print(f"{row.title:33}", *(f"{cells.get(r, ''):>10}" for r in options.runners), ratio)
    for (name, runner), why in failures.items():
        print(f"{ROWS[name].title} fails on {runner}: {why}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="native Python 3.14, with pandas")
    parser.add_argument("--toolcell", default=shutil.which("toolcell"), help="the command")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--runners", nargs="+", choices=RUNNERS, default=list(RUNNERS))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if not options.toolcell and {"batch", "process", "idle"} & set(options.rows):
        parser.error("some of these rows need the command: pass --toolcell")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TOOLCELL_HOME"] = f"{folder}/toolcell"
        os.environ["HERMES_HOME"] = f"{folder}/hermes"
        print_table(options, *measure(options))


if __name__ == "__main__":
    main()
