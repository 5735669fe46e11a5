"""Checking a script with the real ty."""

import json
import subprocess
from pathlib import Path

import pytest
import toolcell
from conftest import paid, run

PAYS = "from host_tools import *\nimport host_tools\npay('ada', 1)\n"


@pytest.mark.parametrize(
    "line, cause",
    [
        ("from host_tools import pai", "pay"),
        ("host_tools.pai('bob')", "pay"),
        ("pay('bob', amount=1)", "amount"),
        ("pay('bob', 'one')", "int"),
        ("read_file()", "path"),
        ("await read_file.aio('a', limit='many')", "int"),
    ],
)
def test_a_wrong_call_stops_the_script_before_its_first_effect(bank, line, cause):
    result = run(PAYS + line, "--check")
    assert result["status"] == "error" and not Path("paid").exists()
    assert "line 4" in result["error"] and cause in result["error"], result["error"]


@pytest.mark.parametrize(
    "line",
    [
        "x: int = 'only an annotation'",
        "import pandas",
        "import os; read_file(os.environ.get('HOME') and 'none') if 0 else 0",
        "await pay.aio('bob', 2)",
    ],
)
def test_other_findings_do_not(bank, line):
    assert run(PAYS + line, "--check")["status"] == "success"
    assert paid()[0] == "ada"


def test_the_command_lists_side_effects_and_runs_nothing(bank):
    Path("a.py").write_text(PAYS + "read_file('a')\nlen(5)\n# mail()\n")
    report = json.loads(subprocess.check_output(["toolcell", "check", "a.py", "--json"]))
    assert (report["errors"], report["side_effects"]) == ([], ["pay"])
    assert [warning["line"] for warning in report["warnings"]] == [5]
    Path("a.py").write_text(PAYS + "read_file(7)")
    checked = subprocess.run(["toolcell", "check", "a.py"], capture_output=True, text=True)
    assert checked.returncode == 1 and "a.py:4" in checked.stdout
    assert not Path("paid").exists()


def test_the_library_and_the_server(serve):
    def price(product: str) -> int:
        return 1

    [error] = toolcell.Cell([price]).check("from host_tools import price\nprice(3)")["errors"]
    assert error["line"] == 2 and "`price`" in error["message"]
    answer = serve().post("/v1/check", json={"code": "from host_tools import price"}).json()
    assert "price" in answer["errors"][0]["message"]
