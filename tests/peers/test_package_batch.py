"""`cell.batch` and `Cell.from_config` of the Python package."""

import itertools
import json
import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from conftest import paid
from toolcell import Cell, Tool


def double(number: int) -> int:
    return 2 * number


async def triple(number: int) -> int:
    return 3 * number


def test_a_batch_yields_each_result_and_reports_progress():
    jobs = [
        "from host_tools import *; print(double(2), triple(2))",
        {"id": "echo", "code": "print(input())", "input": "hi"},
        {"id": "slow", "code": "while True: pass", "timeout": 0.2},
        {"id": "typo", "code": "pass", "timout": 1},
        {"id": "odd", "code": "pass", "input": object()},
        42,
    ]
    reports = []
    results = Cell(tools=[double, triple]).batch(jobs, progress=reports.append)
    by_id = {result.id: result for result in results}
    assert (by_id[0].output, by_id["echo"].output) == ("4 6\n", "hi\n")
    assert by_id["slow"].status == "timeout"
    assert "timout" in by_id["typo"].error
    assert "not JSON serializable" in by_id["odd"].error
    assert "a job is a str or a dict" in by_id[5].error
    assert [report.finished for report in reports] == [1, 2, 3, 4, 5, 6]
    last = reports[-1]
    assert (last.total, last.succeeded, last.failed, last.timed_out) == (6, 2, 3, 1)


def test_jobs_are_taken_on_the_callers_thread_as_there_is_room():
    threads = []

    def endless():
        for number in itertools.count():
            threads.append(threading.current_thread())
            yield f"print({number})"

    results = Cell().batch(endless(), concurrency=3)
    assert threads == []
    assert [result.status for result in itertools.islice(results, 2)] == ["success"] * 2
    results.close()
    assert threads == [threading.current_thread()] * 4


def test_the_jobs_before_a_failure_of_the_iterator_get_their_results():
    def jobs():
        yield from ["print(1)", "print(2)"]
        raise KeyError("no more")

    outputs = []
    with pytest.raises(KeyError):
        for result in Cell().batch(jobs()):
            outputs.append(result.output)
    assert sorted(outputs) == ["1\n", "2\n"]


def test_a_batch_that_can_be_resumed_needs_ids():
    with pytest.raises(ValueError, match='a dict with an "id"'):
        list(Cell().batch(["print(1)"], out="results.jsonl"))


def test_one_job_in_place_of_a_list_is_refused():
    with pytest.raises(TypeError, match="not one job"):
        Cell().batch("print(1)")


def test_after_ctrl_c_a_batch_resumes_without_repeating_a_write(bank):
    # A shell starts a job in the background with SIGINT ignored, and Python then leaves it so.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    presses = []

    def press_ctrl_c() -> None:
        if not presses:
            presses.append(True)
            os.kill(os.getpid(), signal.SIGINT)
            threading.Event().wait(2)

    cell = Cell.from_config(tools=[Tool(press_ctrl_c, read_only=True)])
    calls = ["pay('a')", "pay('b'); press_ctrl_c()", "pay('c')"]
    jobs = [{"id": n, "code": f"from host_tools import *; {call}"} for n, call in enumerate(calls)]
    with pytest.raises(KeyboardInterrupt):
        list(cell.batch(jobs, concurrency=1, out="results.jsonl"))
    assert paid() == ["a", "b"]
    rest = list(cell.batch(jobs, concurrency=1, out="results.jsonl", resume=True))
    assert [(result.id, result.status) for result in rest] == [(1, "success"), (2, "success")]
    assert paid() == ["a", "b", "c"]
    lines = Path("results.jsonl").read_text().splitlines()
    assert [json.loads(line)["id"] for line in lines] == [0, 1, 2]


def test_from_config_reads_the_file_then_variables_then_keywords(home, monkeypatch):
    def limits(cell):
        return cell.tool_definition("anthropic")["description"]

    (home / "config.toml").write_text("timeout = 11\nmax_tool_calls = 7")
    assert "11s, 7 tool calls" in limits(Cell.from_config())
    assert "Limits" not in limits(Cell())
    monkeypatch.setenv("TOOLCELL_TIMEOUT", "22")
    assert "22s, 7 tool calls" in limits(Cell.from_config())
    assert "33s, 7 tool calls" in limits(Cell.from_config(timeout=33))

    Path("other/profiles/work").mkdir(parents=True)
    Path("other/profiles/work/config.toml").write_text("max_tool_calls = 8")
    assert "22s, 8 tool calls" in limits(Cell.from_config(home="other", profile="work"))
    assert "22s, 8 tool calls" in limits(Cell.from_config("other/profiles/work/config.toml"))
    with pytest.raises(ValueError, match="absent.toml"):
        Cell.from_config("absent.toml")


def test_a_cell_from_the_config_shares_its_tools_rules_and_journal(bank):
    result = Cell.from_config(deny=["mail"]).run("from host_tools import *; pay('a'); pay('thief')")
    assert "is denied" in result.error
    subprocess.run(["toolcell", "runs", "undo", result.run_id], check=True)
    assert '"to":"a"' in Path("refunded").read_text()


def test_protection_that_no_backend_applies_is_refused():
    with pytest.raises(ValueError, match="runtime_class"):
        Cell(backend="docker", runtime_class="gvisor")
