"""Runs CPython's own tests natively and in the WASI guest, and prints those that pass only natively.

Usage: cpython.py TOOLCELL PYTHON TEST_PACKAGE [MODULE...]

PYTHON is the guest's version of CPython. TEST_PACKAGE is `Lib/test` of the same minor version;
Debian splits it between libpython3.14-testsuite and libpython3.14-stdlib.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

MODULES = """argparse base64 bisect collections configparser copy csv dataclasses datetime decimal
difflib enum fnmatch fractions functools glob gzip hashlib heapq hmac htmlparser ipaddress itertools
json logging math pathlib pickle pprint random re shlex shutil sqlite3 statistics string struct
tarfile tempfile textwrap tomllib typing unicodedata urlparse uuid xml_etree zipfile zlib zoneinfo"""
CPU_SECONDS = 15
SCRIPT = Path(__file__).with_name("cpython_outcomes.py").resolve()


def outcomes(command, folder, left_out):
    """Starts the module again after each test that ends the interpreter."""
    found = {}
    while True:
        ran = subprocess.run(
            command,
            cwd=folder,
            env={**os.environ, "TMPDIR": str(folder / "tmp")},
            input=json.dumps([*left_out, *found]).encode(),
            capture_output=True,
        )
        lines = [json.loads(it[3:]) for it in ran.stdout.split(b"\n") if it.startswith(b"== [")]
        for test, outcome, detail in lines:
            if outcome == "cut off":
                detail = ran.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            found[test] = (outcome, detail)
        if ran.returncode == 0 or not lines:
            return found
        # Earlier tests may have spent its time, so it counts only once it has failed alone.
        if lines[-1][1] == "cut off" and any(it[1] == "cut off" for it in lines[:-1]):
            del found[lines[-1][0]]


def compare(module, native, guest, folder):
    name = {"datetime": "datetimetester"}.get(module, f"test_{module}")
    expected = outcomes([*native, name], folder, [])
    passing = {test for test, (outcome, _) in expected.items() if outcome == "passed"}
    found = outcomes([*guest, name], folder, expected.keys() - passing)
    counts = Counter(found.get(test, ["not run"])[0] for test in passing)
    print(f"{module}: {len(passing)} pass natively; in the guest {dict(counts)}", flush=True)
    for test, (outcome, detail) in found.items():
        if outcome in ("failed", "cut off") and expected.get(test, ["passed"])[0] == "passed":
            print(f"    {outcome} {test:.110}: {detail:.150}", flush=True)
    return counts


toolcell, python, package, *modules = sys.argv[1:]
with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    (folder / "tmp").mkdir()
    shutil.copytree(package, folder / "test")
    # test_argparse imports it, and would be skipped whole for want of subprocesses.
    tools = folder / "test/test_tools/__init__.py"
    tools.write_text(tools.read_text().replace("not support.has_subprocess_support", "False"))
    native = ["prlimit", f"--cpu={CPU_SECONDS}", "timeout", "60", python, SCRIPT]
    limits = ["--memory=2GiB", f"--cpu-time={CPU_SECONDS}s", "--timeout=60s"]
    guest = [Path(toolcell).resolve(), "run", SCRIPT, "--workspace=.", "--journal=false"]
    total = Counter()
    for module in modules or MODULES.split():
        total += compare(module, native, [*guest, *limits, "--"], folder)
    print(f"{total.total()} pass natively; in the guest {dict(total)}")
