"""Sessions, saved output and files, through several nodes on one database."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest
import shared_rig
from conftest import APPROVER, eventually
from jobs_support import WAIT_TOOL
from shared_rig import kill, stopped, succeeds
from test_http import execute

database, nodes = shared_rig.database, shared_rig.nodes

CHANGE_AND_WAIT = "import host_tools\nn = 'changed'\nhost_tools.wait()"


def result(node, code, session="s", **more):
    response = execute(node, code, session=session, **more)
    assert response.status_code == 200, response.text
    return response.json()


def printed(node, code, session="s", **more):
    ran = result(node, code, session, **more)
    assert ran["status"] == "success" and "warning" not in ran, ran
    return ran["output"].strip()


def names(node):
    return [session["name"] for session in node.get("/v1/sessions").json()["sessions"]]


def test_a_session_follows_its_calls_and_outlives_its_node(nodes):
    first, second, third = (nodes.start() for _ in range(3))
    printed(first, "n = 0\nopen('/mnt/data/log', 'w').write('a')")
    assert printed(second, "n += 1\nopen('/mnt/data/log', 'a').write('b')\nprint(n)") == "1"
    assert printed(first, "n += 1\nprint(n)") == "2"

    count = "import time\nseen = n\ntime.sleep(0.02)\nn = seen + 1\nprint(n)"
    with ThreadPoolExecutor(6) as pool:
        counts = pool.map(lambda node: int(printed(node, count)), [first, second, third] * 5)
    assert sorted(counts) == list(range(3, 18))

    printed(first, "n = 'last'")
    kill(first)
    assert printed(third, "print(n, open('/mnt/data/log').read())") == "last ab"


def test_any_node_lists_forks_copies_and_ends_a_session(nodes):
    first, second = (nodes.start("--max-sessions=3") for _ in range(2))
    printed(first, "n = 1")
    assert second.post("/v1/sessions/s/fork", json={"as": "fork"}).is_success
    assert first.post("/v1/sessions/s/fork", json={"as": "fork"}).status_code == 409
    assert printed(first, "n += 1\nprint(n)", "fork") == "2"
    snapshot = second.get("/v1/sessions/fork/snapshot").content
    assert first.put("/v1/sessions/copy/snapshot", content=snapshot).is_success
    assert [printed(second, "print(n)", name) for name in ["s", "copy"]] == ["1", "2"]
    assert names(first) == names(second) == ["copy", "fork", "s"]
    assert "all 3 sessions are taken" in execute(first, "0", session="fourth").text

    assert [node.delete("/v1/sessions/s").status_code for node in [second, first]] == [204, 404]
    assert first.get("/v1/sessions/s/snapshot").status_code == 404
    assert printed(first, "print('n' in globals())") == "False"
    assert printed(second, "print('n' in globals())", "fork", reset=True) == "False"
    assert printed(first, "print('n' in globals())", "fork") == "False"


def test_a_fork_stays_a_dry_run_on_every_node_until_it_is_applied(nodes):
    Path("work").mkdir()
    first, second = (nodes.start("--workspace=work", "--write") for _ in range(2))
    printed(first, "n = 1")
    first.post("/v1/sessions/s/fork", json={"as": "fork"})
    result(second, "open('lost', 'w').write('x')", "fork")
    result(first, "open('kept', 'w').write('x')", "fork", reset=True)
    assert list(Path("work").iterdir()) == []
    applied = second.post("/v1/sessions/fork/apply", headers=APPROVER).json()
    assert applied == {"applied": ["kept"]} and Path("work/kept").exists()


@pytest.mark.parametrize("fault", ["kill", "stop"])
def test_a_call_that_is_cut_off_leaves_the_state_before_it(nodes, fault):
    first, second = nodes.start(config=WAIT_TOOL, lease="2s"), nodes.start(config=WAIT_TOOL)
    succeeds(lambda: execute(first, "n = 'saved'", session="s"))
    with ThreadPoolExecutor() as pool:
        cut_off = pool.submit(execute, first, CHANGE_AND_WAIT, session="s")
        eventually(Path("waiting").exists)
        with stopped(first):
            if fault == "kill":
                kill(first)
                assert isinstance(cut_off.exception(), httpx2.TransportError)
            after = result(second, "print(n)\nn = 'newer'")
            Path("go").touch()
    assert after["output"] == "saved\n" and "was cut off" in after["warning"]
    assert printed(second, "print(n)") == "newer"
    if fault == "stop":
        assert "lease" in cut_off.result().text or "taken the session over" in cut_off.result().text
        assert succeeds(lambda: execute(first, "print(n)", session="s"))["output"] == "newer\n"


def test_a_session_that_cannot_move_is_refused_elsewhere(nodes):
    first, second, other_grants = nodes.start(), nodes.start(), nodes.start("--env=A=1")
    javascript = {"session": "js", "lang": "javascript"}
    printed(first, "globalThis.n = 1", **javascript)
    refused = execute(second, "console.log(n)", **javascript)
    assert refused.status_code == 409 and "another node" in refused.text
    assert printed(first, "console.log(n)", **javascript) == "1"
    assert printed(second, "console.log(typeof n)", reset=True, **javascript) == "undefined"
    assert execute(first, "console.log(n)", **javascript).status_code == 409

    second.process.terminate()
    second.process.wait()
    afresh = succeeds(lambda: execute(first, "console.log(typeof n)", **javascript))
    assert afresh["output"] == "undefined\n" and "node that had it has stopped" in afresh["warning"]

    printed(first, "secret = 1")
    assert "other grants" in execute(other_grants, "print(secret)", session="s").text
    assert printed(first, "print(secret)") == "1"


def test_a_session_expires_for_all_nodes(nodes):
    first, second = (nodes.start("--session-timeout=0.3s") for _ in range(2))
    printed(first, "n = 1")
    eventually(lambda: names(second) == [])
    assert "it expired" in result(second, "print('n' in globals())")["warning"]


def test_long_output_and_files_are_read_through_any_node(nodes):
    first, second = nodes.start(), nodes.start()
    code = "open('/mnt/data/out.txt', 'w').write('made')\nprint('x' * 300_000)"
    run_id = execute(first, code).json()["run_id"]
    kill(first)
    read = f"import host_tools\nprint(len(host_tools.read_output({run_id!r})['content']))"
    assert execute(second, read).json()["output"] == "300001\n"
    assert second.get(f"/v1/runs/{run_id}/files/out.txt").text == "made"
