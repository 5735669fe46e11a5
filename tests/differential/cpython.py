"""Runs one of CPython's test modules, and prints its counts and each test that failed."""

import io
import os
import sys
import unittest

name = sys.argv[1]
os.chdir("/tmp")
module = {"datetime": "datetimetester"}.get(name, f"test_{name}")
suite = unittest.defaultTestLoader.loadTestsFromName(f"test.{module}")
result = unittest.TextTestRunner(io.StringIO()).run(suite)
failed = result.failures + result.errors
print(f"\n== {name}: {result.testsRun} run, {len(result.skipped)} skipped, {len(failed)} failed")
for test, traceback in failed:
    print(f"==     {test.id():.110}: {traceback.strip().splitlines()[-1]:.110}")
