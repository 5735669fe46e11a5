"""/v1/batches, mostly on one server with SQLite. tests/nodes has the faults of several nodes."""

import json
import signal
import subprocess
import time
from pathlib import Path

import pytest
import test_postgres
from batches_support import GATED, ended, gated, lines, open_gate, results, state, submit
from conftest import APPROVER, eventually, paid
from shared_rig import database, kill, nodes  # noqa: F401
from tenants_rig import join

own_database = test_postgres.server


@pytest.fixture
def tools(home):
    (home / "config.toml").write_text(GATED)


def printing(count, start=0):
    return [{"id": n, "code": f"print({n})"} for n in range(start, start + count)]


def test_a_batch_is_run_paged_through_and_deleted(serve):
    server = serve()
    assert server.get("/v1/batches").json() == {"batches": []}
    jobs = [*printing(25), {"id": "bad", "code": "1", "timeot": 1, "meta": {"n": 2**70}}]
    assert submit(server, jobs).json()["jobs"] == 26
    batch = ended(server)
    assert (batch["finished"], batch["succeeded"], batch["failed"]) == (26, 25, 1)
    page = server.get("/v1/batches/b/results", params={"limit": 10}).json()
    assert (len(page["results"]), page["last"], page["more"]) == (10, 10, True)
    found = results(server)
    bad = found.pop("bad")
    assert 'no field "timeot"' in bad["error"] and bad["meta"] == {"n": 2**70}
    assert {id: it["output"] for id, it in found.items()} == {n: f"{n}\n" for n in range(25)}
    assert server.get(f"/v1/runs/{found[3]['run_id']}").json()["status"] == "success"
    assert [it["id"] for it in server.get("/v1/batches").json()["batches"]] == ["b"]
    assert server.delete("/v1/batches/b").status_code == 204
    assert server.get("/v1/batches/b/results").status_code == 404


def test_a_repeated_request_submits_nothing_and_half_a_batch_runs_nothing(serve, bank):
    server = serve()
    pay = [{"id": to, "code": f"from host_tools import pay\npay(to={to!r})"} for to in "abc"]
    assert [submit(server, pay[:2], more=True).status_code for _ in range(2)] == [201, 200]
    other = server.post("/v1/batches", json={"id": "b", "jobs": pay})
    assert other.status_code == 409 and "another batch has this id" in other.text
    submit(server, printing(1), id="later")
    ended(server, "later")
    assert state(server) == "open" and not Path("paid").exists()

    def add(first, jobs):
        return server.post("/v1/batches/b/jobs", json={"first": first, "jobs": jobs})

    assert "has 2 jobs" in add(5, pay[2:]).text
    assert 'two jobs have the id "a"' in add(2, pay[:1]).json()["error"]
    assert [add(2, pay[2:]).status_code for _ in range(2)] == [200, 200]
    ended(server)
    assert sorted(paid()) == ["a", "b", "c"]


def test_bad_requests_are_refused_with_their_cause(serve):
    server = serve("--timeout=10s", "--journal-size=1MB")
    Path("secret.py").write_text("print('host')")
    for request, status, cause in [
        ({"id": None}, 400, 'an "id" of your own'),
        ({"id": "../x"}, 400, 'an "id" of your own'),
        ({"jobs": [{"code": "1"}]}, 400, 'jobs[0]: it needs an "id"'),
        ({"jobs": [{"id": 1, "file": "secret.py"}]}, 400, 'reads no "file"'),
        ({"jobs": [{"id": 1, "code": "1"}, {"id": "1", "code": "1"}]}, 409, "two jobs have"),
        ({"jobs": printing(10_001)}, 413, "at most 10000 jobs"),
        ({"jobs": [{"id": 1, "code": "#" * 1_100_000}]}, 409, "--journal-size"),
        ({"limits": {"timeout": 11}}, 403, "timeout"),
        ({"limits": {"tools": ["delegate_task"]}}, 403, "delegate_task"),
        ({"limits": {"max_write": 1}}, 400, "max_write"),
        ({"timeout": 1}, 400, "unknown field"),
    ]:
        answer = server.post("/v1/batches", json={"id": "b", "jobs": printing(1), **request})
        assert (answer.status_code, cause in answer.json()["error"]) == (status, True), answer.text
    assert server.get("/v1/batches").json() == {"batches": []}
    assert server.get("/v1/batches", headers=APPROVER).status_code == 403
    assert "journal is off" in serve("--journal=false").get("/v1/batches").text


def test_limits_grades_and_files(serve):
    server = serve()
    graded = {"tests": "assert f() == 1", "meta": {"task_id": "t"}}
    jobs = [
        {"id": "right", "code": "def f(): return 1", **graded},
        {"id": "wrong", "code": "def f(): return 2", **graded},
        {"id": "../x", "code": "open('a b.bin', 'wb').write(bytes([0, 255]))"},
        {"id": "loud", "code": "print('x' * 5000)"},
    ]
    submit(server, jobs, limits={"max_output": 1000})
    scores = ended(server)["scores"]
    assert (scores["verdicts"], scores["pass_at"]) == ({"passed": 1, "wrong": 1}, {"1": 0.5})
    assert results(server)["loud"]["stdout_truncated"]
    file = server.get("/v1/batches/b/file", params={"job": "../x", "path": "a b.bin"})
    assert file.content == b"\0\xff" and "attachment" in file.headers["content-disposition"]
    missing = server.get("/v1/batches/b/file", params={"job": "loud", "path": "a b.bin"})
    assert missing.status_code == 404


def test_a_job_goes_on_once_it_is_approved_and_ends_once_it_is_denied(serve, bank):
    server = serve()
    code = "from host_tools import pay\npay(to='{0}-small')\npay(to='{0}', cents=500)\nprint('ok')"
    submit(server, [{"id": to, "code": code.format(to)} for to in ["yes", "no"]])
    eventually(lambda: state(server) == "waiting")
    waiting = results(server)
    for job, verb in [("yes", "approve"), ("no", "deny")]:
        run, digest = waiting[job]["run_id"], waiting[job]["approval"]["digest"]
        answer = server.post(f"/v1/runs/{run}/{verb}", json={"digest": digest}, headers=APPROVER)
        assert answer.status_code == 200, answer.text
    batch, found = ended(server), results(server)
    assert (batch["succeeded"], batch["failed"], batch["pending_approval"]) == (1, 1, 0)
    assert found["yes"]["output"] == "ok\n" and "denied" in found["no"]["error"]
    assert sorted(paid()) == ["no-small", "yes", "yes-small"]


def test_a_batch_starves_neither_requests_nor_another_batch(serve, tools):
    server = serve("--jobs=3")
    submit(server, [gated(n) for n in range(20)])
    eventually(lambda: len(lines("waiting")) == 2)
    assert server.post("/v1/execute", json={"code": "print(1)"}).json()["output"] == "1\n"
    submit(server, printing(3), id="small")
    # A node claims ahead of a batch whose jobs end within a second.
    time.sleep(1)
    open_gate(0)
    ended(server, "small")
    assert server.get("/v1/batches/b").json()["finished"] == 1


def test_a_cancelled_batch_starts_no_job_and_can_be_resumed(serve, tools):
    server = serve("--jobs=3")
    submit(server, [gated(n) for n in range(6)])
    eventually(lambda: len(lines("waiting")) == 2)
    assert "cancel it first" in server.delete("/v1/batches/b").text
    assert server.post("/v1/batches/b/cancel").json()["state"] == "cancelled"
    eventually(lambda: server.get("/v1/batches/b").json()["running"] == 0)
    assert (results(server), sorted(lines("paid"))) == ({}, ["0", "1"])
    open_gate()
    server.post("/v1/batches/b/resume")
    assert ended(server)["succeeded"] == 6
    assert sorted(lines("paid")) == list("012345")


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_the_next_start_goes_on_with_a_batch(serve, tools, ending):
    server = serve("--jobs=4", "--drain-timeout=1s")
    waits = "from host_tools import wait\nwait(job='graded')\ndef f(): return 1"
    graded = {"id": "graded", "code": waits, "tests": "assert f() == 1"}
    submit(server, [graded, *map(gated, range(5))])
    eventually(lambda: len(lines("waiting")) == 3)
    server.process.send_signal(ending)
    server.process.wait()
    open_gate()
    server = serve("--jobs=4")
    assert ended(server)["succeeded"] == 6, json.dumps(results(server))
    assert sorted(lines("paid")) == list("01234")


def test_a_job_that_kills_every_server_ends_and_takes_no_other_with_it(serve, tools):
    server = serve("--jobs=4")
    code = "from host_tools import *\nwait(job='killer')\ncrash()"
    submit(server, [{"id": "killer", "code": code}, gated(1), gated(2)])
    eventually(lambda: len(lines("waiting")) == 3)
    open_gate("killer")
    for death in range(5):
        assert server.process.wait(timeout=60) == -signal.SIGKILL
        if death == 1:
            open_gate()
        server = serve("--jobs=4")
    assert ended(server)["succeeded"] == 2
    assert "5 nodes in turn have died" in results(server)["killer"]["error"]
    assert sorted(lines("paid")) == ["1", "2"]


def test_one_tenants_batch_does_not_hold_up_anothers(serve, tools):
    server = serve("--jobs=6")
    other = join(server, "other")
    eventually(lambda: other.get("/v1/batches").is_success)
    submit(server, [gated(n) for n in range(20)])
    eventually(lambda: len(lines("waiting")) >= 2)
    submit(other, printing(10))
    assert ended(other)["succeeded"] == 10
    assert server.get("/v1/batches/b").json()["finished"] == 0


def test_a_run_with_other_grants_waits_for_a_server_that_has_them(serve, tools):
    server = serve()
    submit(server, [gated(1)])
    eventually(lambda: lines("waiting"))
    kill(server)
    open_gate()
    server = serve("--env=REGION=eu")
    assert "--env was" in eventually(lambda: server.get("/v1/batches/b").json().get("problem"))
    server.process.terminate()
    server.process.wait()
    batch = ended(serve())
    assert (batch["succeeded"], "problem" in batch, lines("paid")) == (1, False, ["1"])


def test_a_node_with_other_tools_leaves_a_batch_to_the_others(nodes):  # noqa: F811
    taker = nodes.start("--jobs=2", config=GATED)
    other = nodes.start()
    submit(taker, [gated(n) for n in range(12)])
    for line in other.process.stderr:
        if "the batch b is left to nodes with its grants: the list of tools was" in line:
            break
    open_gate()
    assert ended(other)["succeeded"] == 12
    other.process.terminate()
    assert "left to nodes" not in other.process.stderr.read()


def test_a_write_in_doubt_names_the_command_and_the_route_that_go_on(serve, home):
    (home / "config.toml").write_text('[tool.crash]\ncommand = ["sh", "-c", "kill -9 $PPID"]')
    server = serve()
    submit(server, [{"id": 1, "code": "from host_tools import *\ncrash()"}])
    server.process.wait(timeout=60)
    ended(server := serve())
    [result] = results(server).values()
    run_id = result["run_id"]
    assert f"`toolcell runs resume {run_id}` with --done 1" in result["error"]
    assert f"POST /v1/runs/{run_id}/resume" in result["error"]
    body = {"done": {"1": None}}
    resumed = server.post(f"/v1/runs/{run_id}/resume", json=body, headers=APPROVER)
    assert resumed.json()["status"] == "success"


def test_a_job_with_a_misspelt_field_is_told_which(serve):
    submit(server := serve(), [{"id": 1, "cod": "1", "name": "a.py"}])
    ended(server)
    assert 'there is no field "cod"' in results(server)[1]["error"]


def test_a_node_that_drains_hands_its_jobs_to_another(nodes):  # noqa: F811
    # The lease is so long that only handing back can free the jobs in time.
    leaving = nodes.start("--jobs=3", "--drain-timeout=1s", config=GATED, lease="10m")
    submit(leaving, [gated(n) for n in range(6)])
    eventually(lambda: len(lines("waiting")) == 2)
    staying = nodes.start("--jobs=3", config=GATED)
    eventually(lambda: len(lines("waiting")) == 4)
    leaving.process.terminate()
    assert leaving.process.wait() == 0
    assert staying.get("/v1/batches/b").json()["running"] == 2
    open_gate()
    assert ended(staying)["succeeded"] == 6
    assert sorted(lines("paid")) == list("012345")


def test_a_job_is_approved_on_another_node_than_the_one_that_asked(nodes):  # noqa: F811
    asking = nodes.start("--ask=pay", config=GATED)
    open_gate()
    submit(asking, [gated(1)])
    eventually(lambda: state(asking) == "waiting")
    asking.process.terminate()
    asking.process.wait()
    other = nodes.start("--ask=pay", config=GATED)
    question = results(other)[1]["approval"]
    path = f"/v1/runs/{question['run_id']}/approve"
    assert other.post(path, json={"digest": question["digest"]}, headers=APPROVER).is_success
    assert (ended(other)["succeeded"], lines("paid")) == (1, ["1"])


def test_a_restart_of_the_database_within_the_lease_leaves_no_write_in_doubt(
    own_database, serve, home
):
    (home / "config.toml").write_text(GATED + "[effects.wait]\nread_only = false\n")
    server = serve(f"--database={own_database['url']}", "--lease=2m", "--jobs=4")
    submit(server, [gated(n) for n in range(6)])
    eventually(lambda: len(lines("waiting")) == 3)
    subprocess.run([own_database["ctl"], "stop", "--mode=immediate"], check=True)
    open_gate()
    subprocess.run([own_database["ctl"], "start"], check=True)
    eventually(lambda: server.get("/v1/batches/b").json().get("state") == "finished")
    assert {result["status"] for result in results(server).values()} == {"success"}
    assert sorted(lines("paid")) == sorted(lines("waiting")) == list("012345")
