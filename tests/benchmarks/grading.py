"""Grades HumanEval with `toolcell batch`, and with a Python process for each solution.

Usage: grading.py TOOLCELL PYTHON [SAMPLES], with OpenAI's human-eval package installed. Both use
all cores, and grade each of the 164 reference solutions SAMPLES times.
"""

import gzip
import importlib.metadata
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROUNDS = 5


def read_jobs(samples):
    [data] = [it for it in importlib.metadata.files("human-eval") if it.name.endswith(".jsonl.gz")]
    tasks = [json.loads(line) for line in gzip.open(data.locate())] * samples
    return [
        {
            "id": number,
            "code": task["prompt"] + task["canonical_solution"],
            "tests": task["test"],
            "entry_point": task["entry_point"],
        }
        for number, task in enumerate(tasks)
    ]


def with_toolcell(toolcell, jobs):
    with tempfile.TemporaryDirectory() as home:
        path = Path(home, "jobs.jsonl")
        path.write_text("".join(json.dumps(job) + "\n" for job in jobs))
        environment = {**os.environ, "TOOLCELL_HOME": home}
        started = time.perf_counter()
        ran = subprocess.run([toolcell, "batch", path], env=environment, capture_output=True)
        elapsed = time.perf_counter() - started
    assert [json.loads(it)["verdict"] for it in ran.stdout.splitlines()] == ["passed"] * len(jobs)
    return elapsed


def with_processes(python, jobs):
    def grade(job):
        program = f"{job['code']}\n{job['tests']}\ncheck({job['entry_point']})"
        subprocess.run([python, "-I", "-c", program], check=True, capture_output=True)

    started = time.perf_counter()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(grade, jobs))
    return time.perf_counter() - started


if __name__ == "__main__":
    toolcell, python, *samples = sys.argv[1:]
    jobs = read_jobs(int(samples[0]) if samples else 10)
    with_toolcell(toolcell, jobs[:164])
    rounds = [(with_toolcell(toolcell, jobs), with_processes(python, jobs)) for _ in range(ROUNDS)]
    own, processes = (len(jobs) / statistics.median(times) for times in zip(*rounds, strict=True))
    print(
        f"{len(jobs)} solutions: {own:.0f} a second, {own / processes:.1f} times",
        f"the {processes:.0f} of a process for each",
    )
