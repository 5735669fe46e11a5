"""Runs one test file with pytest, less the tests named on stdin, and prints each outcome."""

import json
import os
import signal
import sys

import pytest

SECONDS_FOR_EACH_TEST = 60

left_out = set(json.load(sys.stdin))
# pytest captures the standard descriptors while a test runs.
stdout = open(os.dup(1), "w")


def say(test, outcome, detail=""):
    print("\n==", json.dumps([test, outcome, detail]), file=stdout, flush=True)


def first_error_line(report):
    crash = getattr(report.longrepr, "reprcrash", None)
    text = crash.message if crash else report.longreprtext.strip().rpartition("\n")[2]
    return " ".join(text.split())[:300]


class Outcomes:
    def pytest_collectreport(self, report):
        if not report.passed:
            say(report.nodeid, report.outcome, first_error_line(report))

    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if item.nodeid not in left_out]

    def pytest_runtest_logstart(self, nodeid):
        # This outcome stands if the interpreter dies.
        say(nodeid, "crashed")
        signal.alarm(SECONDS_FOR_EACH_TEST)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            outcome = "expected to fail" if hasattr(report, "wasxfail") else report.outcome
            say(report.nodeid, outcome, "" if report.passed else first_error_line(report))


signal.signal(signal.SIGALRM, lambda *_: pytest.fail("it took too long"))
# Tests write to the current folder, and the workspace is read-only.
os.chdir("/tmp")
options = ["-p", "no:cacheprovider", "-qq", "--no-summary", "--assert=plain", "--tb=line"]
options += ["-m", "not (slow or network or db or clipboard)", "--rootdir=/workspace"]
if sys.argv[1].startswith("pandas"):
    options += ["--no-strict-data-files", "-c", "/workspace/pandas/pyproject.toml"]
status = pytest.main([*options, f"/workspace/{sys.argv[1]}"], plugins=[Outcomes()])
sys.exit(status in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR))
