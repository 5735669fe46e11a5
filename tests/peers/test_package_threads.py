"""A run and its tools take turns on one thread, and no limit or record suffers from that."""

import asyncio
import signal
import subprocess
import sys
import threading

import pydantic
import pytest
from toolcell import Cell, Tool

# The first call moves the run to the tools' thread, where the second then hangs.
QUICK_THEN_HANG = "from host_tools import quick, hang\nquick()\nhang()"


def quick() -> int:
    return 1


def states(cell, run_id):
    return [call["state"] for call in cell.show(run_id)["calls"]]


@pytest.fixture
def hang():
    release = threading.Event()

    def hang() -> None:
        release.wait()

    yield hang
    release.set()


@pytest.mark.parametrize("backend", ["wasi", "local"])
def test_the_runs_timeout_holds_while_a_tool_hangs(hang, backend):
    cell = Cell([quick, hang], timeout=2, backend=backend)
    for result in [cell.run(QUICK_THEN_HANG), asyncio.run(cell.arun(QUICK_THEN_HANG))]:
        assert result.status == "timeout"
        assert states(cell, result.run_id) == ["succeeded", "unknown"]


def test_a_script_goes_on_after_its_tool_has_timed_out(hang):
    script = """from host_tools import *
for _ in range(3):
    try:
        quick(), hang()
    except ToolError as error:
        print(error.kind, quick())"""
    assert Cell([quick, Tool(hang, timeout=0.05)]).run(script).output == "timeout 1\n" * 3


def test_a_script_goes_on_while_its_tool_waits():
    released = threading.Event()
    tools = [
        Tool(lambda: released.wait(60), name="wait"),
        Tool(lambda: released.set(), name="release"),
        quick,
    ]
    script = """import asyncio
from host_tools import *
quick()
waiting = asyncio.create_task(wait.aio())
await asyncio.sleep(0.05)
release()
print(await waiting)"""
    assert Cell(tools).run(script).output == "True\n"


def test_ctrl_c_stops_a_run_whose_tool_hangs():
    program = f"""import threading, toolcell
def quick(): pass
def hang():
    print('begun', flush=True)
    threading.Event().wait()
toolcell.Cell([quick, hang]).run({QUICK_THEN_HANG!r})"""
    process = subprocess.Popen(
        [sys.executable, "-c", program],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert process.stdout.readline() == "begun\n"
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate()[1]


def test_a_tool_can_run_a_script_that_calls_a_tool():
    def depth(n: int) -> int:
        script = f"from host_tools import depth; print(depth({n - 1}) + depth(0))"
        return int(cell.run(script).output) + 1 if n else 0

    cell = Cell([depth])
    assert cell.run("from host_tools import depth; print(depth(3))").output == "3\n"


def test_a_kill_in_a_write_leaves_its_intent_and_the_earlier_outcomes():
    program = """import os, toolcell
def pay(n: int, *, idempotency_key: str) -> int:
    if n == 20:
        print(idempotency_key, flush=True)
        os.kill(os.getpid(), 9)
    return n
toolcell.Cell([pay]).run('from host_tools import pay\\nfor n in range(30): pay(n)')"""
    killed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    run_id = killed.stdout.rpartition("-")[0]
    assert states(Cell(), run_id) == ["succeeded"] * 20 + ["unknown"]


def test_runs_that_overlap_record_every_write():
    cell = Cell([quick])
    script = "from host_tools import quick; print(sum(quick() for _ in range(50)))"

    async def overlap():
        return await asyncio.gather(*(cell.arun(script) for _ in range(16)))

    for result in asyncio.run(overlap()):
        assert result.output == "50\n"
        assert states(cell, result.run_id) == ["succeeded"] * 50


def test_a_short_run_is_recorded_as_one_that_spans_commits():
    def look() -> int:
        if spans_commits:
            cell.show("last")
        return 1

    def without_times(value):
        if isinstance(value, list):
            return [without_times(item) for item in value]
        if not isinstance(value, dict):
            return value
        varying = ("_at", "_seconds", "run_id", "idempotency_key")
        return {key: without_times(value[key]) for key in value if not key.endswith(varying)}

    cell = Cell([Tool(look, read_only=True)])
    cell.run("pass")
    records = []
    for spans_commits in [False, True]:  # noqa: B007
        cell.show("last")
        result = cell.run("from host_tools import look; print(input(), look())", input="a")
        records.append(without_times(cell.show(result.run_id)))
    assert records[0] == records[1]
    assert records[0]["result"]["output"] == "a 1\n" and len(records[0]["calls"]) == 1


def test_every_kind_of_parameter_gets_its_argument_or_its_default():
    shared = []

    def tool(a: int, b: int = 2, /, c: list = shared, *, d: int = pydantic.Field(4), **more):
        return [a, b, c is shared, d, more]

    script = "from host_tools import tool; print(tool(1), tool(a=5, b=6, c=[], d=7, e=8))"
    assert Cell([tool]).run(script).output == "[1, 2, True, 4, {}] [5, 6, False, 7, {'e': 8}]\n"
