"""Run a test suite, and report only the failures."""

import io
import re
import unittest
from random import Random

from token_task import Moves, Task, call, naming, script, write


def build(items: int, rng: Random) -> Task:
    names = [f"test_rounding_{number}" for number in range(items)]
    failing = rng.sample(names, max(1, items // 50))
    source = "import unittest\n\n\nclass Prices(unittest.TestCase):\n"
    for name in names:
        price = rng.randrange(10_000) / 100
        expected = round(price) + (name in failing)
        source += f"    def {name}(self):\n        self.assertEqual(round({price}), {expected})\n"
    write("test_prices.py", source)

    def run_tests(quiet: bool = False) -> str:
        """Run unittest and return its log. Unless quiet, it has a line for each test."""
        log = io.StringIO()
        suite = unittest.TestLoader().discover(".")
        unittest.TextTestRunner(log, verbosity=0 if quiet else 2).run(suite)
        # The time would make the count of tokens vary.
        return re.sub(r" in [\d.]+s", "", log.getvalue())

    return Task(
        "Run the tests. Which fail? Name only those.",
        check=naming(failing, among=names),
        tools={"run_tests": run_tests},
        direct=lambda: read_log(),
        expert=lambda: read_log(quiet=True),
        code=code,
    )


def read_log(**options: bool) -> Moves:
    [log] = yield [call("run_tests", **options)]
    return ", ".join(re.findall(r"^FAIL: (\w+)", log, re.MULTILINE))


def code() -> Moves:
    [printed] = yield script("""
from host_tools import run_tests
for line in run_tests().splitlines():
    if line.startswith(("FAIL:", "ERROR:")):
        print(line.split()[1])
""")
    return ", ".join(printed.split())
