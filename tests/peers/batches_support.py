"""Tools and requests for the tests of batches on a server."""

from pathlib import Path

from conftest import eventually

# `wait` ends when its gate is opened, or its server has gone.
GATED = """
[tool.pay]
command = ["sh", "-c", "echo $0 >>paid", "{job}"]
input_schema = { type = "object", properties = { job = {} } }

[tool.wait]
command = ["sh", "-c", '''echo $0 >>waiting
until [ -e gate-$0 ] || [ -e gate-all ] || ! kill -0 $PPID; do sleep 0.05; done''', "{job}"]
input_schema = { type = "object", properties = { job = {} } }
read_only = true

[tool.crash]
command = ["sh", "-c", "kill -9 $PPID"]
read_only = true
"""


def gated(number):
    """Returns a job that makes a write, and then waits at a gate."""
    return {
        "id": number,
        "code": f"from host_tools import *\npay(job={number})\nwait(job={number})",
    }


def open_gate(job="all"):
    Path(f"gate-{job}").touch()


def lines(name):
    return Path(name).read_text().splitlines() if Path(name).exists() else []


def submit(server, jobs, id="b", **fields):
    answer = server.post("/v1/batches", json={"id": id, "jobs": jobs, **fields})
    assert answer.is_success, answer.text
    return answer


def state(server, id="b"):
    return server.get(f"/v1/batches/{id}").json()["state"]


def ended(server, id="b"):
    eventually(lambda: state(server, id) == "finished")
    return server.get(f"/v1/batches/{id}").json()


def results(server):
    """Returns each result by its job's id, and checks that no job has two."""
    found, page = [], {"last": 0, "more": True}
    while page["more"]:
        page = server.get(
            "/v1/batches/b/results", params={"after": page["last"], "limit": 7}
        ).json()
        found += page["results"]
    by_id = {result["id"]: result for result in found}
    assert len(by_id) == len(found)
    return by_id
