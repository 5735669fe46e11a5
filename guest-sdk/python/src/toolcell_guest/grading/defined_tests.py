"""Runs the tests that a file only defines, as those for pytest and unittest are."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FUNCTION: Any = type(lambda: None)


class BadTests(Exception):
    """The tests cannot judge a solution. The host knows this class by its name."""


def run(variables: dict[str, Any], source: str, is_unused: bool) -> None:
    """`is_unused` says that nothing has used the solution yet, so that no test can have run."""
    for name, value in list(variables.items()):
        is_due = name[:4] in ("test", "Test") and (is_unused or source.count(name) == 1)
        if is_due and type(value) is FUNCTION and value.__globals__ is variables:
            _run_function(value, None)
        elif is_due and type(value) is type and not hasattr(value, "assertEqual"):
            for method in [it for it in dir(value) if it.startswith("test")]:
                if callable(getattr(value, method)):
                    _run_function(getattr(value, method), value)
    if "TestCase" in source:
        import unittest

        suite = unittest.defaultTestLoader.loadTestsFromModule(sys.modules["__main__"])
        if not unittest.TextTestRunner(verbosity=0).run(suite).wasSuccessful():
            raise AssertionError("a unit test failed")


def _run_function(test: Any, owner: type | None) -> None:
    calls: list[dict[str, Any]] = [{}]
    for mark in [*getattr(test, "pytestmark", ()), *getattr(owner, "pytestmark", ())]:
        if mark.name in ("skip", "xfail") or (mark.name == "skipif" and mark.args[0]):
            return
        if mark.name == "parametrize":
            calls = [{**call, **row} for call in calls for row in _rows(*mark.args[:2])]
    for arguments in calls:
        if owner is None:
            _call(test, arguments)
            continue
        instance: Any = owner()
        for name in ("setup_class", "setup_method", test.__name__, "teardown_method"):
            if name == test.__name__:
                _call(getattr(instance, name), arguments)
            elif (step := getattr(instance, name, None)) is not None:
                step(*[test][: step.__code__.co_argcount - 1])


def _rows(names: Any, values: Any) -> list[dict[str, Any]]:
    """Returns the arguments for each case of `pytest.mark.parametrize`."""
    is_single = isinstance(names, str) and "," not in names
    names = names.replace(",", " ").split() if isinstance(names, str) else names
    is_wrapped = [type(value).__name__ == "ParameterSet" for value in values]
    rows = [
        value.values if wrapped else (value,) if is_single else value
        for value, wrapped in zip(values, is_wrapped)
    ]
    return [dict(zip(names, row)) for row in rows]


def _call(test: Any, arguments: dict[str, Any]) -> None:
    code = test.__code__
    required = code.co_argcount - len(test.__defaults__ or ()) - hasattr(test, "__self__")
    if required > len(arguments):
        raise BadTests(f"{test.__name__} takes arguments, and fixtures are not supported")
    outcome = test(**arguments)
    if type(outcome).__name__ == "coroutine":
        outcome = __import__("asyncio").run(outcome)
    if type(outcome).__name__ in ("generator", "async_generator"):
        raise BadTests(f"{test.__name__} yields, so its body never runs")
    if outcome is False:
        raise AssertionError(f"{test.__name__} returned False")
