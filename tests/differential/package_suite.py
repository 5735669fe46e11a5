"""Runs the test suite of numpy, pandas or scipy in the WASI guest, and prints the counts and failures.

Usage: package_suite.py TOOLCELL SITE_PACKAGES FOLDER PACKAGE [PART_OF_A_PATH...]

SITE_PACKAGES has the guest's version of the package, whose wheel holds the tests, and hypothesis
6.140, which is pure Python.
FOLDER keeps the outcomes of each test file, so a run that was stopped goes on where it was.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SCRIPT = Path(__file__).with_name("package_outcomes.py").resolve()
COPY = "import shutil, sys, sysconfig; shutil.copytree(f'{sysconfig.get_path('purelib')}/{sys.argv[1]}', sys.argv[1])"
# These test tools for developers, which need a compiler and are not in the guest.
LEFT_OUT = re.compile(r"numpy/(f2py|_pyinstaller|typing)/")
HELPERS = ["attr", "attrs", "hypothesis", "sortedcontainers", "_hypothesis_globals.py"]

toolcell, site, folder = (Path(argument).resolve() for argument in sys.argv[1:4])
package, *wanted = sys.argv[4:]
workspace = folder / package
run = [toolcell, "run", "--workspace", workspace, "--journal=false", "--memory=3GiB"]


def fill_workspace():
    """Lays the tests over a copy of the guest's own package, which a workspace's copy hides."""
    shutil.rmtree(workspace, ignore_errors=True)
    workspace.mkdir(parents=True)
    subprocess.run([*run, "--write", "-c", COPY, "--", package], check=True)
    tests = [*site.glob(f"{package}/**/tests"), site / package / "conftest.py"]
    for source in [*tests, *site.glob(f"{package}/pyproject.toml"), *(site / it for it in HELPERS)]:
        target = workspace / source.relative_to(site)
        if target.parent.exists() and not target.exists():
            (shutil.copytree if source.is_dir() else shutil.copy)(source, target)


def outcomes(file):
    """Starts the file again after each test that ends the interpreter."""
    kept = folder / "outcomes" / f"{file}.json"
    if kept.exists():
        return json.loads(kept.read_text())
    found = {}
    while True:
        limits = ["--cpu-time=1h", "--timeout=2h", "--max-output=1GB"]
        ran = subprocess.run(
            [*run, *limits, SCRIPT, "--", file],
            input=json.dumps([*found]).encode(),
            capture_output=True,
        )
        lines = [json.loads(it[3:]) for it in ran.stdout.split(b"\n") if it.startswith(b"== [")]
        is_stuck = all(test in found for test, _, _ in lines)
        ending = ran.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        # A folder's `conftest.py` skips all its files, before pytest can report anything.
        of_whole_file = [(file, "skipped" if ending.startswith("Skipped:") else "crashed", "")]
        for test, outcome, detail in lines or (of_whole_file if ran.returncode else []):
            found[test] = (outcome, ending if outcome == "crashed" else detail)
        if ran.returncode == 0 or is_stuck:
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.write_text(json.dumps(found))
            return found


fill_workspace()
files = sorted(str(it.relative_to(workspace)) for it in workspace.glob(f"{package}/**/test_*.py"))
files = [
    it for it in files if not LEFT_OUT.match(it) and any(part in it for part in wanted or [""])
]
with ThreadPoolExecutor(int(os.environ.get("JOBS", os.cpu_count()))) as pool:
    everything = {test: found for each in pool.map(outcomes, files) for test, found in each.items()}

failures = {}
for test, (outcome, detail) in everything.items():
    if outcome in ("failed", "crashed"):
        failures.setdefault(f"{outcome}: {re.sub(r'[0-9]+', 'N', detail):.110}", []).append(test)
for cause, tests in sorted(failures.items(), key=lambda item: -len(item[1])):
    print(f"{len(tests):6} {cause}\n       such as {tests[0]:.150}")
print(f"{len(files)} files:", dict(Counter(outcome for outcome, _ in everything.values())))
