import asyncio
import contextvars
import dataclasses
import datetime
import functools
import importlib.metadata
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Literal, Optional

import pytest
import toolcell
from conftest import HERE, eventually, output, run
from toolcell import BackendError, Cell, NotMadeError, Tool


@dataclasses.dataclass
class Line:
    item: str
    count: int = 1


def order(
    lines: list[Line],
    day: datetime.date,
    speed: Literal["slow", "fast"] = "slow",
    json: Optional[str] = None,
) -> Line:
    """Place an order.

    Args:
        lines: What to send.
    """
    return Line(f"{lines[0].item} {day:%b} {speed} {json}", lines[0].count)


def test_it_is_installed_outside_the_checkout_with_its_types():
    folder = Path(toolcell.__file__).parent
    assert HERE.parents[1] not in folder.parents and (folder / "py.typed").exists()


def test_schemas_come_from_hints_and_docstrings():
    cell = Cell(tools=[order])
    result = cell.run("from host_tools import order; print(order([{'item': 'tea'}], '2025-03-01'))")
    assert (result.status, str(result)) == (
        "success",
        "{'item': 'tea Mar slow None', 'count': 1}\n",
    )
    assert result.to_dict()["tool_calls_made"] == result["tool_calls_made"] == 1
    assert (
        "lines: What to send."
        in cell.run("from host_tools import order; print(order.__doc__)").output
    )
    assert (
        "speed" in cell.run("from host_tools import order; order([], '2025-03-01', 'warp')").error
    )

    openai, anthropic = cell.tool_definition("openai"), cell.tool_definition("anthropic")
    assert openai["function"]["parameters"] == anthropic["input_schema"]
    assert (
        "order(lines: list[" in anthropic["description"]
        and "Place an order." in anthropic["description"]
    )
    assert cell.run(**{"code": "print(1)", "session": "s", "timeout": 5}).output == "1\n"


def test_failures_reach_the_script_without_the_hosts_code():
    def broken():
        raise KeyError("sku")

    def fetch(path, token):
        return token[0] + path

    tools = [broken, Tool(lambda: object(), name="odd"), functools.partial(fetch, token="T")]
    cell = Cell(tools=tools)
    error = cell.run("import host_tools; host_tools.broken()").error
    assert "ToolError: KeyError: 'sku'" in error and __file__ not in error
    assert "serialize" in cell.run("import host_tools; host_tools.odd()").error
    assert cell.run("import host_tools; print(host_tools.fetch('a'))").output == "Ta\n"
    assert "no argument" in cell.run("import host_tools; host_tools.fetch('a', token='x')").error


def test_a_failed_call_says_whether_it_was_made():
    def book(day: datetime.date, trouble: str = ""):
        if trouble == "full":
            raise NotMadeError("no room")
        if trouble == "lost":
            raise TimeoutError
        return object()

    cell = Cell([book])
    for arguments, outcome in [
        ("'2025-02-30'", "not_made"),
        ("'2025-03-01', 'full'", "not_made"),
        ("'2025-03-01', 'lost'", "unknown"),
        ("'2025-03-01'", "made"),
    ]:
        result = cell.run(f"from host_tools import book; book({arguments})")
        assert cell.show(result.run_id)["calls"][0]["outcome"] == outcome, result.error


def test_declared_effects_and_the_idempotency_key():
    keys = []

    def pay(order: int, *, idempotency_key: str) -> int:
        keys.append(idempotency_key)
        return 1 // (len(keys) - 1)

    cell = Cell([Tool(pay, resource="order:{order}", idempotent=True, retries=1)])
    result = cell.run("from host_tools import pay; print(pay(7)); pay(7, idempotency_key='mine')")
    assert result.output == "1\n" and "no argument" in result.error
    assert keys == [f"{result.run_id}-1"] * 2
    with pytest.raises(ValueError, match="retrys"):
        Cell([Tool(pay, retrys=1)])


@pytest.mark.parametrize("backend", ["wasi", "local"])
def test_a_cell_need_not_be_closed(backend, tmp_path):
    program = f"import toolcell\nfor _ in range(3): cell = toolcell.Cell(backend={backend!r}); print(cell.run('open(\"a\", \"w\")', session='s').status)"
    (tmp_path / "scratch").mkdir()
    env = {**os.environ, "TMPDIR": str(tmp_path / "scratch")}
    ran = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "success\n" * 3, "")
    eventually(lambda: not os.listdir(tmp_path / "scratch"))


def test_bad_settings_raise():
    for make in [
        lambda: Cell(timout=1),
        lambda: Cell(tools=[lambda: 1]),
        lambda: Cell(workspace="absent"),
        lambda: Cell(backend="local", lang="javascript").run("1"),
    ]:
        with pytest.raises(ValueError):
            make()
    with pytest.raises(BackendError):
        Cell(backend="local", python="no-such-python").run("1")
    assert (
        Cell(only_tools=[])
        .run("import host_tools; host_tools.read_file('a')")
        .receipt["calls_refused"]
        == 1
    )


def test_a_models_mistakes_come_back_as_text():
    cell = Cell(timeout=20, max_sessions=1)
    assert (
        cell.tool_definition("anthropic")["input_schema"]["properties"]["timeout"]["maximum"] == 20
    )
    assert str(cell.run(code="print(1)", timeout=600, session="only")) == "1\n"
    for arguments, cause in [
        ({}, "the script is empty"),
        ({"code": None}, "the script is empty"),
        ({"code": " "}, "the script is empty"),
        ({"code": 7}, "code: invalid type"),
        ({"code": "'\ud800'"}, "not valid JSON"),
        ({"code": "1", "language": "python"}, 'no field "language"'),
        ({"code": "1", "self": 1}, 'no field "self"'),
        ({"code": "1", "timeout": float("nan")}, "not valid JSON"),
        ({"code": "1", "network": True}, "can only tighten"),
        ({"code": "1", "session": "\n"}, "a session's name"),
        ({"code": "1", "session": "another"}, "sessions are taken"),
        ({"code": "1", "session": "only", "dry_run": True}, "fixed when a session starts"),
    ]:
        for result in [cell.run(**arguments), asyncio.run(cell.arun(**arguments))]:
            assert result.status == "error" and cause in str(result), arguments


@pytest.mark.parametrize("backend", ["wasi", "local"])
def test_a_dry_run_is_applied_and_its_undo_previewed(backend):
    Path("work").mkdir()
    notes = Path("work/notes")
    notes.write_text("old\n")
    cell = Cell(workspace="work", backend=backend)
    run_id = cell.run("open('notes', 'w').write('new\\n')", dry_run=True).run_id

    notes.write_text("mine\n")
    with pytest.raises(ValueError, match="notes"):
        cell.apply(run_id)
    notes.write_text("old\n")
    assert cell.apply(run_id)["applied"] == ["notes"]
    assert "-new\n+old\n" in cell.undo(run_id, dry_run=True)["diff"]
    assert notes.read_text() == "new\n"
    assert cell.undo(run_id)["restored"] == ["notes"]
    assert notes.read_text() == "old\n"


GATHER = "import asyncio; from host_tools import meet; print(await asyncio.gather(*(meet.aio() for _ in range(10))))"


def test_sync_tools_overlap_and_the_gil_is_free():
    barrier = threading.Barrier(11, timeout=60)

    def meet() -> bool:
        return barrier.wait() >= 0

    threading.Thread(target=barrier.wait).start()
    assert Cell(tools=[meet]).run(GATHER).output == f"{[True] * 10}\n"


def test_async_tools_run_on_the_callers_loop_and_context():
    user = contextvars.ContextVar("user")
    loops, cancelled = set(), []

    async def meet() -> str:
        loops.add(asyncio.get_running_loop())
        return user.get()

    async def hang():
        started.set()
        try:
            await asyncio.sleep(600)
        finally:
            cancelled.append(True)

    async def main():
        user.set("ada")
        assert (await cell.arun(GATHER)).output == f"{['ada'] * 10}\n"
        assert loops == {asyncio.get_running_loop()}
        task = asyncio.create_task(cell.arun("from host_tools import hang; hang()"))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        while not cancelled:
            await asyncio.sleep(0.01)

    cell, started = Cell(tools=[meet, hang]), asyncio.Event()
    asyncio.run(main())
    user.set("bo")
    assert cell.run(GATHER).output == f"{['bo'] * 10}\n"


@pytest.mark.parametrize("way", ["library", "command"])
def test_ctrl_c(way):
    program = "import toolcell\ndef begun(): print('begun', flush=True)\ntoolcell.Cell([begun]).run('import host_tools; host_tools.begun()\\nwhile True: pass')"
    commands = {
        "library": [sys.executable, "-c", program],
        "command": ["toolcell", "run", "-c", "print('begun')\nwhile True: pass"],
    }
    process = subprocess.Popen(
        commands[way],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job ignores the signal, and Python would go on ignoring it.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert process.stdout.readline() == "begun\n"
    process.send_signal(signal.SIGINT)
    assert ("KeyboardInterrupt" if way == "library" else "interrupted") in process.communicate()[1]


def test_pure_python_packages_on_wasi():
    (wheel,) = Path(os.environ["WHEELS"]).glob("tabulate-*.whl")
    Path("mine").mkdir()
    Path("mine/__init__.py").write_text("N = 7")
    script = "import mine, tabulate, importlib.metadata as m; print(tabulate.tabulate([[mine.N]]).split()[1], m.version('tabulate'))"
    assert output(script, "--package", wheel, "--package", "mine") == "7 0.9.0\n"
    assert "ModuleNotFoundError" in run(script)["error"]
    assert run("import mine; open(mine.__file__, 'w')", "--package", "mine")["status"] == "error"
    Path("x-1-cp314-cp314-linux_x86_64.whl").write_bytes(wheel.read_bytes())
    assert "compiled code" in run("1", "--package", "x-1-cp314-cp314-linux_x86_64.whl")["error"]


@pytest.mark.parametrize("example", ["python_tools.py"])
def test_the_example_runs(example):
    ran = subprocess.run(
        [sys.executable, HERE.parents[1] / "examples" / example], capture_output=True
    )
    assert ran.stdout == b"775\n", ran.stderr


def test_the_wheel_carries_the_licences():
    names = {file.name for file in importlib.metadata.files("toolcell")}
    assert {"LICENSE", "NOTICE.md", "NOTICE.txt", "cpython.txt"} <= names


def test_a_cell_has_the_skills_of_its_own_home_alone(home, tmp_path):
    for folder, name in [(home, "theirs"), (tmp_path / "own", "ours")]:
        (folder / "skills" / name).mkdir(parents=True)
        (folder / "skills" / name / "SKILL.md").write_text(f"---\ndescription: {name}\n---\nText")
    cell = Cell(home=tmp_path / "own")
    view = "from host_tools import skill_view; print(skill_view({!r}))"
    assert "Text" in cell.run(view.format("ours")).output
    assert cell.run(view.format("theirs")).status == "error"
