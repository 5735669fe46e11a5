"""The tests' side. It decides which names the solution may supply, and shows it nothing else."""

from __future__ import annotations

import _io
import builtins
import sys

from toolcell_guest.grading import defined_tests, messages
from toolcell_guest.grading.defined_tests import FUNCTION, BadTests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_USUAL_ALIASES = {"np": "numpy", "pd": "pandas"}
# Tests often use these without an import, to judge an answer. Each is listed with its module.
_HELPERS = {
    **dict.fromkeys(["Counter", "OrderedDict", "defaultdict"], "collections"),
    **dict.fromkeys(["allclose", "array_equal"], "numpy"),
    "isclose": "math",
    "deepcopy": "copy",
    "Decimal": "decimal",
    "Fraction": "fractions",
}
# Python 3.9 has no list of its modules, so it gets one of those that tests are known to use.
_MODULES = getattr(sys, "stdlib_module_names", None) or frozenset(
    "cmath collections copy decimal functools heapq itertools json math operator os random re "
    "statistics string sys".split()
)


# The host tells the verdict from the names of these two classes, BadTests and AssertionError.
class SolutionEnded(BaseException):
    pass


class SolutionFailed(Exception):
    pass


class _Tests(messages.Link):
    def __init__(self) -> None:
        super().__init__()
        self._stdout = sys.stdout

    def call(self, function: messages.Handle, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Tests that have redirected their stdout get what the solution prints during the call."""
        if sys.stdout is self._stdout:
            return super().call(function, args, kwargs)
        self.ask("capture")
        try:
            return super().call(function, args, kwargs)
        finally:
            sys.stdout.write(str(self.ask("release")))

    def perform(self, operation: str, target: Any = None, *args: Any) -> Any:
        """Lets the solution use what the tests have passed to it, and reach nothing behind that."""
        is_public = operation in ("getattr", "setattr") and not str(args[0]).startswith("_")
        is_own_object = type(target).__module__ in ("__main__", "unittest.mock")
        is_own_object |= type(target) in (_io.StringIO, _io.BytesIO)
        if operation == "call":
            return self.perform_call(target, *args)
        if operation in ("iter", "next", "len", "bool") or (is_public and is_own_object):
            return getattr(builtins, operation)(target, *args)
        if operation == "getitem" and is_own_object:
            return target[args[0]]
        if operation in ("eq", "hash"):
            return target is args[0] if args else id(target)
        raise (AttributeError if is_public else TypeError)("the tests do not allow that")

    def ended(self) -> BaseException:
        return SolutionEnded("the solution ended before its tests")

    def raised(self, error: BaseException, where: str) -> BaseException:
        vars(error)["__from_solution__"] = where
        return error


class _Names(dict):  # type: ignore[type-arg]
    """The tests' built-in names, behind which come the solution's own."""

    def __init__(self, link: _Tests, source: str, names: list[str], known: dict[str, Any]) -> None:
        super().__init__(vars(builtins))
        self._link, self._source, self._names, self._known = link, source, set(names), known

    def __missing__(self, name: str) -> Any:
        # A solution must not be able to supply the `math` of `math.isclose`.
        if name in _USUAL_ALIASES or (name in _MODULES and f"{name}." in self._source):
            return __import__(_USUAL_ALIASES.get(name, name))
        if name in _HELPERS:
            return getattr(__import__(_HELPERS[name]), name)
        return self.of_solution(name, KeyError)

    def of_solution(self, name: str, missing: type[Exception] = AttributeError) -> Any:
        if name not in self._names:
            raise missing(name)
        return self._known[name] if name in self._known else self._link.ask("get", name)


def _builtin_under_test(source: str, names: list[str]) -> str | None:
    """Returns the built-in name, such as `sum`, that the solution was asked to define.

    The tests must use no other name of the solution. Otherwise a solution could replace `abs`.
    """
    taken = {name for name in names if name in vars(builtins) or name in _HELPERS}
    if not taken:
        return None
    import symtable

    tables = [symtable.symtable(source, "tests.py", "exec")]
    used: set[str] = set()
    defined: set[str] = set()
    for table in tables:
        tables += table.get_children()
        for symbol in table.get_symbols():
            if symbol.is_global() or table is tables[0]:
                is_defined = symbol.is_assigned() or symbol.is_imported()
                (defined if is_defined else used).add(symbol.get_name())
    # Tests that import the solution say for themselves what they want of it.
    if any(f"{word} solution" in " ".join(source.split()) for word in ("from", "import")):
        return None
    used -= defined | _MODULES
    only_builtins = used <= vars(builtins).keys() | _HELPERS.keys()
    return (taken & used).pop() if only_builtins and len(taken & used) == 1 else None


def run(source: str, variables: dict[str, Any], run_source: Callable[[], None]) -> None:
    link = _Tests()
    entry_point = variables.pop("__entry_point__", None)
    _, offered, functions = link.converse(None)
    names = _Names(link, source, offered, functions)
    # An entry point may also be an expression, as in LeetCode's `Solution().twoSum`.
    first_name = entry_point and entry_point.replace("(", ".").partition(".")[0]
    if under_test := first_name or _builtin_under_test(source, offered):
        if under_test not in offered:
            raise SolutionFailed(f"the solution does not define {under_test}")
        names[under_test] = names.of_solution(under_test)
    link.requests_made = 0
    variables["__builtins__"] = names
    module = sys.modules["solution"] = type(sys)("solution")
    vars(module).update(__getattr__=names.of_solution, __all__=_safe_to_export(offered, names))
    if "pytest.main" in source:
        # There is no file for pytest to collect, so its call runs what the tests have defined.
        def run_defined(*_: object) -> int:
            defined_tests.run(variables, source, True)
            return 0

        vars(__import__("pytest"))["main"] = run_defined
    try:
        has_exited = _run_until_exit(run_source)
        check: Any = variables.get("check")
        # HumanEval's tests only define this function, and leave it to the grader to call it.
        is_unused = not link.requests_made
        if type(check) is FUNCTION and is_unused:
            if not entry_point:
                raise BadTests('nothing calls check(); give the job an "entry_point"')
            check(eval(entry_point, {"__builtins__": names}))
        if is_unused or not (has_exited or "pytest.main" in source):
            defined_tests.run(variables, source, is_unused)
        if not link.requests_made:
            raise BadTests("the tests ended without using the solution")
    except Exception as error:
        if (where := vars(error).get("__from_solution__")) is None:
            raise
        failure = SolutionFailed(f"the solution raised an exception\n{where}".rstrip())
        raise failure.with_traceback(error.__traceback__) from None


def _run_until_exit(run_source: Callable[[], None]) -> bool:
    """Returns whether the tests have ended by exiting with 0, as `unittest.main` does."""
    try:
        run_source()
    except SystemExit as request:
        if request.code:
            raise
        return True
    return False


def _safe_to_export(offered: list[str], names: _Names) -> list[str]:
    """Returns the names for `from solution import *`, which must not replace `abs` or `math`."""
    taken = names.keys() | _HELPERS.keys() | _MODULES | _USUAL_ALIASES.keys()
    return [name for name in offered if name not in taken]
