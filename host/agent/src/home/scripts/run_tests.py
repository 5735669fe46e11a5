"""Checks a skill in the sandbox. Stdin has its changed modules and the paths of its tests.

The skill's files are in /mnt/data/skill. The value of the last expression is the verdict.
"""

from __future__ import annotations

import json
import sys
import traceback

TYPE_CHECKING = False
if TYPE_CHECKING:
    import unittest
    from collections.abc import Callable, Iterator

SKILL = "/mnt/data/skill"
# This makes unittest leave this file's frames out of its tracebacks.
__unittest = True


def as_case(name: str, function: Callable[[], object]) -> unittest.TestCase:
    import inspect
    import unittest

    def call() -> None:
        result = function()
        if inspect.iscoroutine(result):
            import asyncio

            asyncio.run(result)

    call.__name__ = name
    return unittest.FunctionTestCase(call)


def cases_in(file: str) -> Iterator[unittest.TestCase | unittest.TestSuite]:
    """Finds tests as unittest and pytest do. A file that defines none is itself one test."""
    import runpy
    import unittest

    path = f"{SKILL}/{file}"
    has_tests = False
    for name, value in runpy.run_path(path, run_name="skill_test").items():
        if isinstance(value, type) and issubclass(value, unittest.TestCase):
            suite = unittest.defaultTestLoader.loadTestsFromTestCase(value)
            has_tests |= suite.countTestCases() > 0
            yield suite
        elif isinstance(value, type) and name.startswith("Test"):
            for method in (method for method in dir(value) if method.startswith("test")):
                has_tests = True
                yield as_case(f"{name}.{method}", getattr(value(), method))
        elif name.startswith("test") and callable(value):
            has_tests = True
            yield as_case(name, value)

    def run_as_program() -> None:
        try:
            runpy.run_path(path, run_name="__main__")
        except SystemExit as stop:
            assert not stop.code, f"{file} exited with {stop.code}"

    if not has_tests:
        yield as_case(file, run_as_program)


def run_tests(files: list[str], failures: list[str]) -> int:
    """Returns the number of tests that ran, and adds a text to `failures` for each that failed."""
    import unittest

    sys.dont_write_bytecode = True
    sys.path += [f"{SKILL}/tests", f"{SKILL}/scripts", SKILL]
    result = unittest.TestResult()
    for file in files:
        try:
            unittest.TestSuite(cases_in(file)).run(result)
        except BaseException:
            failures.append(f"{file}: {traceback.format_exc(limit=-1)}")
    failures += [f"{case.id()}: {text}" for case, text in result.errors + result.failures]
    return result.testsRun - len(result.skipped)


def check(changed: dict[str, str], tests: list[str]) -> dict[str, object]:
    failures: list[str] = []
    for file, source in changed.items():
        try:
            compile(source, file, "exec", dont_inherit=True)
        except SyntaxError:
            failures.append(traceback.format_exc(limit=0))
    count = run_tests(tests, failures) if tests and not failures else 0
    return {"count": count, "failures": [text[-2000:] for text in failures[:10]]}


check(**json.load(sys.stdin))
