"""The Python programs that were written for each release, against today's package and binary."""

import subprocess
import sys
from pathlib import Path

import pytest
from conftest import HERE

RELEASED = HERE.parent / "released"
PROGRAMS = sorted(RELEASED.glob("*/programs/*.py"))
assert PROGRAMS


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: str(path.relative_to(RELEASED)))
def test_a_released_program_still_works(program: Path) -> None:
    ran = subprocess.run([sys.executable, program], capture_output=True, text=True)
    assert ran.returncode == 0 and ran.stdout.endswith(" works\n"), ran.stdout + ran.stderr
