"""`toolcell batch --server`."""

import json
import re
import signal
import subprocess
from pathlib import Path

import pytest
from batches_support import GATED, gated, lines, open_gate
from conftest import APPROVER, command, eventually, free_port, paid


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("TOOLCELL_TOKEN", "test-token-1234")


def write_jobs(jobs):
    text = "".join((job if isinstance(job, str) else json.dumps(job)) + "\n" for job in jobs)
    Path("jobs").write_text(text)


def start(server, *flags):
    where = [f"--server={server.base_url}"] if server else []
    words = ["toolcell", "batch", "jobs", *where, *flags]
    return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(client, code):
    """Returns a client's stdout and stderr."""
    printed = client.communicate(timeout=120)
    assert client.returncode == code, printed
    return printed


def statuses():
    return sorted((str(it["id"]), it["status"]) for it in map(json.loads, lines("out")))


def batches(server):
    return server.get("/v1/batches").json()["batches"]


def test_the_results_files_and_summary_are_those_of_a_local_batch(serve):
    Path("fails.py").write_text("print(input())\n1 / 0")
    Path("typed.ts").write_text("const n: number = 2; console.log(n)")
    write_jobs(
        [
            {"id": "file", "file": "fails.py", "input": [2**70], "meta": {"n": 2**70}},
            {"id": 2, "file": "typed.ts"},
            {"id": "absent", "file": "absent.py"},
            {"id": "typo", "code": "1", "memry": 1},
            "not JSON",
            {"id": "2", "code": "'duplicate'"},
            {"id": "../up", "code": "import os\nos.mkdir('d')\nopen('d/é.txt', 'w').write('x')"},
            {"id": "graded", "code": "print(1)", "cases": [{"input": "", "expected_output": "1"}]},
            {"id": "loud", "code": "print('x' * 5000)"},
        ]
    )

    def outcome(server, folder):
        printed, said = finish(start(server, "--max-output=1000", f"--artifacts={folder}"), 1)
        varying = ["run_id", "duration_seconds", "receipt", "hint", "warning"]
        results = [json.loads(line) | dict.fromkeys(varying) for line in printed.splitlines()]
        kept = [path for path in Path(folder).rglob("*") if path.is_file()]
        files = {str(path.relative_to(folder)): path.read_text() for path in kept}
        told = sorted(re.findall(r"line [456]: .*|\d+ jobs, [^;]*", said))
        return sorted(results, key=lambda it: str(it["id"])), files, told, said.splitlines()[-1]

    server = serve()
    remote = outcome(server, "remote")
    assert remote == outcome(None, "local")
    assert (len(remote[0]), len(remote[1])) == (7, 1) and "pass@1 1.0000" in remote[3]
    assert batches(server) == []


def test_a_large_batch_is_sent_in_parts(serve):
    write_jobs({"id": n, "code": "print(len(input()))", "input": "x" * 900_000} for n in range(5))
    printed, _ = finish(start(serve()), 0)
    assert [json.loads(line)["output"] for line in printed.splitlines()] == ["900000\n"] * 5


def test_an_option_is_passed_on_or_refused(serve, home, monkeypatch):
    (home / "config.toml").write_text(GATED)
    server = serve("--timeout=20s")
    write_jobs([{"id": 1, "code": "from host_tools import pay\npay(job=1)"}])
    for flag, cause in [
        ("--backend=local", "--backend (or TOOLCELL_BACKEND) cannot be used with --server"),
        ("--deny=pay", "--deny"),
        ("--jobs=1", "--jobs"),
        ("--tenant=acme", "--tenant (or TOOLCELL_TENANT) cannot be used with --server"),
        ("--timeout=21s", "the server has refused"),
        ("--network", "the server has refused"),
    ]:
        assert cause in finish(start(server, flag), 2)[1]
    Path("strict.toml").write_text('ask = ["pay"]')
    assert "your config sets ask" in finish(start(server, "--config=strict.toml"), 2)[1]
    finish(start(server, "--tools=wait"), 1)
    finish(start(server, "--dry-run", "--out=out"), 0)
    assert "that of a dry run" in finish(start(server, "--out=out", "--resume"), 2)[1]
    assert (lines("paid"), batches(server)) == ([], [])
    monkeypatch.setenv("TOOLCELL_TOKEN", "")
    assert "TOOLCELL_TOKEN" in finish(start(server), 2)[1]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_client_that_was_stopped_is_resumed(serve, home, ending):
    (home / "config.toml").write_text(GATED)
    server = serve("--jobs=3")
    write_jobs(map(gated, range(6)))
    client = start(server, "--out=out")
    open_gate(0)
    eventually(lambda: len(lines("out")) == 1 and len(lines("waiting")) == 3)
    client.send_signal(ending)
    finish(client, 130 if ending == signal.SIGINT else -ending)
    assert batches(server)[0]["state"] == ("cancelled" if ending == signal.SIGINT else "running")
    open_gate()
    assert "pass --server and --resume" in finish(start(server, "--out=out"), 2)[1]
    assert "pass --server and --resume" in finish(start(None, "--out=out", "--resume"), 2)[1]
    assert "the same" in finish(start(server, "--out=out", "--resume", "--dry-run"), 2)[1]
    write_jobs(map(gated, range(7)))
    assert "1 from earlier" in finish(start(server, "--out=out", "--resume"), 0)[1]
    assert statuses() == [(str(n), "success") for n in range(7)]
    assert sorted(lines("paid")) == list("0123456")
    assert not Path("out.resume").exists() and batches(server) == []


def test_a_batch_that_the_server_has_lost_is_not_run_again(serve, home):
    (home / "config.toml").write_text(GATED)
    server = serve()
    write_jobs([gated(1)])
    client = start(server, "--out=out")
    eventually(lambda: lines("waiting"))
    client.send_signal(signal.SIGINT)
    finish(client, 130)
    server.delete(f"/v1/batches/{batches(server)[0]['id']}")
    assert "may have made writes" in finish(start(server, "--out=out", "--resume"), 2)[1]
    assert lines("paid") == ["1"]


def test_the_client_waits_for_a_server_that_restarts(serve, home):
    (home / "config.toml").write_text(GATED)
    listen = f"--listen=127.0.0.1:{free_port()}"
    server = serve(listen)
    write_jobs(map(gated, range(3)))
    client = start(server, "--out=out")
    eventually(lambda: len(lines("waiting")) == 3)
    server.process.kill()
    assert "tried again" in client.stderr.readline()
    open_gate()
    serve(listen)
    finish(client, 0)
    assert sorted(lines("paid")) == ["0", "1", "2"] and len(lines("out")) == 3


def test_resume_replaces_the_line_of_a_job_that_has_been_approved(serve, bank):
    server = serve()
    code = "from host_tools import pay\npay(to='{}', cents={})"
    write_jobs({"id": to, "code": code.format(to, cents)} for to, cents in [("a", 500), ("b", 1)])
    flags = ["--out=out", "--config=/dev/null"]
    assert "1 wait for approval" in finish(start(server, *flags), 1)[1]
    assert statuses() == [("a", "pending_approval"), ("b", "success")]
    question = json.loads(lines("out")[-1])["approval"]
    path = f"/v1/runs/{question['run_id']}/approve"
    server.post(path, json={"digest": question["digest"]}, headers=APPROVER)
    finish(start(server, *flags, "--resume"), 0)
    assert (statuses(), paid()) == ([("a", "success"), ("b", "success")], ["b", "a"])


def test_a_batch_that_no_node_can_run_says_so_and_goes_on_when_resumed(serve, home):
    (home / "config.toml").write_text(GATED)
    flags = [f"--listen=127.0.0.1:{free_port()}", "--jobs=1"]
    server = serve(*flags)
    write_jobs({"id": n, "code": f"from host_tools import *\nwait(job={n})"} for n in range(3))
    client = start(server, "--out=out")
    eventually(lambda: lines("waiting") and command("runs", "list"))
    server.process.kill()
    server.process.wait()
    open_gate()
    server = serve(*flags, "--env=REGION=eu")
    problem = next(line for line in client.stderr if "held up" in line)
    assert "no node that has the batch's grants" in problem and "--env was" in problem
    assert lines("waiting") == ["0"]
    client.send_signal(signal.SIGINT)
    finish(client, 130)
    finish(start(server, "--out=out", "--resume"), 0)
    assert len(lines("out")) == 3
