"""Runs one of CPython's test modules, less the tests named on stdin, and prints each outcome."""

import importlib
import json
import os
import sys
import sysconfig
import tempfile
import unittest

stdout = sys.stdout


def say(test, outcome, detail=""):
    print("\n==", json.dumps([test.id(), outcome, detail]), file=stdout, flush=True)


class Outcomes(unittest.TestResult):
    def startTest(self, test):
        # This outcome stands if the interpreter dies or spins.
        say(test, "cut off")

    def addSuccess(self, test):
        say(test, "passed")

    def addExpectedFailure(self, test, error):
        say(test, "passed")

    def addUnexpectedSuccess(self, test):
        say(test, "failed", "it should have failed")

    def addSkip(self, test, reason):
        say(getattr(test, "test_case", test), "skipped", reason)

    def addError(self, test, error):
        say(test, "failed", repr(error[1]))

    addFailure = addError

    def addSubTest(self, test, subtest, error):
        if error:
            self.addError(test, error)


def flattened(suite):
    for test in suite:
        yield from flattened(test) if isinstance(test, unittest.TestSuite) else [test]


# The guest's value ends inside a quotation, which test.support cannot split.
sysconfig.get_config_vars()["CONFIG_ARGS"] = ""
left_out = set(json.load(sys.stdin))
sys.path.insert(0, os.getcwd())
# The guest has as much stack as a native build, so the tests need not spare it.
importlib.import_module("test.support").skip_wasi_stack_overflow = lambda: lambda test: test
os.chdir(tempfile.mkdtemp())
tests = flattened(unittest.defaultTestLoader.loadTestsFromName(f"test.{sys.argv[1]}"))
unittest.TestSuite(test for test in tests if test.id() not in left_out).run(Outcomes())
