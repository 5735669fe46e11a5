"""Changes to files that wait for approval of their diff, through each of the servers' doors."""

from pathlib import Path

import pytest
from conftest import APPROVER
from mcp import Client
from mcp.types import ElicitResult
from test_http import events, execute
from test_mcp_server import stdio

FLAGS = ["--workspace", "work", "--write", "--ask", "write_file"]
APPEND = "open('notes', 'a').write('two\\n'); print('ran')"


@pytest.fixture
def notes():
    Path("work").mkdir()
    Path("work/notes").write_text("one\n")
    return Path("work/notes")


def answer(api, verb, question):
    route = f"/v1/runs/{question['run_id']}/{verb}"
    return api.post(route, json={"digest": question["digest"]}, headers=APPROVER).json()


@pytest.mark.parametrize("backend", ["wasi", "local"])
def test_a_pending_run_is_denied_or_approved_over_http(serve, notes, backend):
    api = serve(*FLAGS, "--backend", backend)
    denied, approved = [execute(api, APPEND).json() for _ in range(2)]
    assert approved["status"] == "pending_approval"
    assert approved["approval"]["arguments"]["paths"] == ["notes"]
    assert "+two\n" in approved["approval"]["arguments"]["diff"]

    answer(api, "deny", denied["approval"])
    assert api.post(f"/v1/runs/{denied['run_id']}/apply", headers=APPROVER).status_code == 409
    assert notes.read_text() == "one\n"
    result = answer(api, "approve", approved["approval"])["result"]
    assert (result["status"], result["output"]) == ("success", "ran\n")
    assert notes.read_text() == "one\ntwo\n"


def test_a_request_waits_for_its_diff_to_be_approved_and_holds_no_slot(serve, notes):
    api = serve(*FLAGS, "--jobs", "1")
    request = {"code": APPEND, "stream": True, "wait_for_approval": True}
    with api.stream("POST", "/v1/execute", json=request) as response:
        stream = events(response)
        question = next(data for name, data in stream if name == "approval")
        assert execute(api, "print(open('notes').read())").json()["output"] == "one\n\n"
        answer(api, "approve", question)
        assert list(stream)[-1][1]["status"] == "success"
    assert notes.read_text() == "one\ntwo\n"


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_mcp_clients_user_is_shown_the_diff(notes, mode):
    async def elicit(context, form):
        assert notes.read_text() == "one\n"
        messages.append(form.message)
        return ElicitResult(action=action)

    messages = []
    async with Client(stdio(*FLAGS), mode=mode, elicitation_callback=elicit) as client:
        for action, status in [
            ("cancel", "pending_approval"),
            ("decline", "error"),
            ("accept", "success"),
        ]:
            ran = await client.call_tool("execute_code", {"code": APPEND})
            assert ran.structured_content["status"] == status, action
            assert "\n+two" in messages.pop()
    assert notes.read_text() == "one\ntwo\n"
