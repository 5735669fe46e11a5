"""Runs CPython's own tests natively and in the WASI guest, and prints those that pass only natively."""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

MODULES = """argparse base64 bisect collections configparser copy csv dataclasses datetime decimal
difflib enum fnmatch fractions functools glob gzip hashlib heapq hmac htmlparser ipaddress itertools
json logging math pathlib pickle pprint random re shlex shutil sqlite3 statistics string struct
tarfile tempfile textwrap tomllib typing unicodedata urlparse uuid xml_etree zipfile zlib zoneinfo"""
CPU_SECONDS = 15
SCRIPT = Path(__file__).with_name("cpython_outcomes.py").resolve()


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("toolcell", type=Path)
    parser.add_argument("python", help="a native build of the guest's version of CPython")
    parser.add_argument(
        "test_package",
        help="Lib/test of the same minor version, which Debian splits between "
        "libpython3.14-testsuite and libpython3.14-stdlib",
    )
    parser.add_argument("modules", nargs="*", default=MODULES.split())
    parser.add_argument(
        "--outcomes",
        type=Path,
        help="a folder that keeps each test's outcome; native ones found there are not run again",
    )
    return parser.parse_args()


def run_tests(command, folder, left_out):
    """Returns each test's outcome. It starts again after a test that ends the interpreter."""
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
        # Earlier tests may have spent the last one's time, so it has to fail alone to count.
        if lines[-1][1] == "cut off" and any(it[1] == "cut off" for it in lines[:-1]):
            del found[lines[-1][0]]


def compare(module, native, guest, folder, kept):
    name = {"datetime": "datetimetester"}.get(module, f"test_{module}")
    native_file = kept / f"{module}.native.json"
    if not native_file.exists():
        native_file.write_text(json.dumps(run_tests([*native, name], folder, [])))
    expected = json.loads(native_file.read_text())
    passing = {test for test, (outcome, _) in expected.items() if outcome == "passed"}
    found = run_tests([*guest, name], folder, expected.keys() - passing)
    (kept / f"{module}.guest.json").write_text(json.dumps(found))

    counts = Counter(found.get(test, ["not run"])[0] for test in passing)
    print(f"{module}: {len(passing)} pass natively; in the guest {dict(counts)}", flush=True)
    for test, (outcome, detail) in found.items():
        if outcome in ("failed", "cut off") and expected.get(test, ["passed"])[0] == "passed":
            print(f"    {outcome} {test:.110}: {detail:.150}", flush=True)
    return counts


def main(arguments, folder):
    (folder / "tmp").mkdir()
    kept = arguments.outcomes or folder
    kept.mkdir(exist_ok=True)
    shutil.copytree(arguments.test_package, folder / "test")
    # test_argparse imports this package, which would skip it whole for want of subprocesses.
    tools = folder / "test/test_tools/__init__.py"
    tools.write_text(tools.read_text().replace("not support.has_subprocess_support", "False"))

    native = ["prlimit", f"--cpu={CPU_SECONDS}", "timeout", "60", arguments.python, SCRIPT]
    limits = ["--memory=2GiB", f"--cpu-time={CPU_SECONDS}s", "--timeout=60s"]
    guest = [arguments.toolcell.resolve(), "run", SCRIPT, "--workspace=.", "--journal=false"]
    total = Counter()
    for module in arguments.modules:
        total += compare(module, native, [*guest, *limits, "--"], folder, kept)
    print(f"{total.total()} pass natively; in the guest {dict(total)}")


with tempfile.TemporaryDirectory() as scratch:
    main(parse_arguments(), Path(scratch))
