import asyncio
import json
import subprocess
import sys
from pathlib import Path

import httpx2
import jsonschema
import pytest
from conftest import APPROVER, paid, run
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult
from test_http import events, execute
from test_mcp_server import stdio
from toolcell import Cell, Tool

pytestmark = pytest.mark.usefixtures("bank")

SCRIPT = """
from host_tools import pay, ToolError
pay('first')
for _ in range(2):
    try:
        print(pay('big', 500)['cents'])
    except ToolError as error:
        print(error)
"""


@pytest.fixture(params=["auto stdio", "legacy stdio", "auto http", "legacy http"])
def asked(request, serve):
    """Runs the script through an MCP client whose user gives these replies."""
    mode, transport = request.param.split()

    async def call(replies, headers=None):
        messages = []

        async def elicit(context, form):
            messages.append(form.message)
            return replies.pop(0)

        server = stdio()
        if transport == "http":
            api = serve()
            if headers is None:
                headers = {"Toolcell-Approval-Token": APPROVER["Authorization"].split()[1]}
            http = httpx2.AsyncClient(headers={**api.headers, **headers}, trust_env=False)
            server = streamable_http_client(str(api.base_url.join("/mcp")), http_client=http)
        callback = elicit if replies else None
        async with Client(server, mode=mode, elicitation_callback=callback) as client:
            ran = await client.call_tool("execute_code", {"code": SCRIPT})
        return ran.structured_content, messages

    call.is_http = transport == "http"
    return call


@pytest.mark.anyio
async def test_an_mcp_client_s_user_is_asked(asked):
    result, messages = await asked([ElicitResult(action=it) for it in ["accept", "decline"]])
    assert result["output"] == "500\nthe call was denied by the MCP client's user\n"
    assert len(messages) == 2 and '"cents": 500' in messages[0]
    assert paid() == ["first", "big"]

    result, messages = await asked([ElicitResult(action="accept", content={"scope": "run"})])
    assert (result["output"], len(messages)) == ("500\n500\n", 1)


@pytest.mark.anyio
async def test_no_clear_answer_leaves_an_mcp_run_pending(asked):
    attempts = [([], None), ([ElicitResult(action="cancel")], None)]
    if asked.is_http:
        attempts.append(([ElicitResult(action="accept")], {}))
    for replies, headers in attempts:
        result, _ = await asked(replies, headers)
        assert result["status"] == "pending_approval"
    assert paid() == ["first"] * len(attempts)

    command = ["toolcell", "runs", "approve", result["run_id"], "--for", "run"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "500\n500\n"
    assert paid() == ["first"] * len(attempts) + ["big"] * 2


def test_only_the_approval_token_approves_even_after_a_restart(serve):
    api = serve()
    pending = execute(api, SCRIPT).json()
    route, digest = f"/v1/runs/{pending['run_id']}", pending["approval"]["digest"]
    assert execute(api, SCRIPT, approve=True).status_code == 400
    api.process.kill()

    api = serve()
    answer = {"digest": digest, "for": "run"}
    assert api.post(f"{route}/approve", json=answer).status_code == 403
    assert api.post(f"{route}/deny").status_code == 403
    assert api.post("/v1/execute", json={"code": "1"}, headers=APPROVER).status_code == 403
    assert api.post(f"{route}/approve", headers=APPROVER).status_code == 400
    assert api.post(f"{route}/approve", json={"digest": "0"}, headers=APPROVER).status_code == 409
    assert paid() == ["first"]

    components = api.get("/openapi.json").json()["components"]
    shown = api.get(route, headers=APPROVER).json()
    answered = api.post(f"{route}/approve", json=answer, headers=APPROVER).json()
    assert (answered["result"]["output"], paid()) == ("500\n500\n", ["first", "big", "big"])
    for name, value in [("Run", shown), ("Call", shown["calls"][0]), ("Answered", answered)]:
        jsonschema.validate(value, {**components["schemas"][name], "components": components})
        assert value.keys() <= components["schemas"][name]["properties"].keys()


def test_a_request_can_wait_for_its_answers(serve):
    api, verbs = serve(), ["approve", "deny"]
    request = {"code": SCRIPT, "stream": True, "wait_for_approval": True}
    with api.stream("POST", "/v1/execute", json=request) as response:
        for name, data in events(response):
            if name == "approval":
                route = f"/v1/runs/{data['run_id']}/{verbs.pop(0)}"
                assert api.post(route, json={"digest": data["digest"]}, headers=APPROVER).is_success
    assert data["output"].startswith("500\nthe call was denied")


def test_a_server_does_not_go_on_with_a_run_that_had_other_options(serve):
    question = run(SCRIPT, "--deny", "mail")["approval"]
    answer = {"digest": question["digest"], "for": "run"}
    reply = serve().post(f"/v1/runs/{question['run_id']}/approve", json=answer, headers=APPROVER)
    assert "toolcell runs resume" in reply.json()["note"] and paid() == ["first"]
    assert subprocess.run(["toolcell", "runs", "resume", "last"]).returncode == 0


def shop(**options):
    made = []

    def order(item: str) -> int:
        made.append(item)
        return len(made)

    def cancel(number: int) -> None:
        made[number - 1] = "cancelled"

    undo = {"tool": "cancel", "arguments": {"number": "{result}"}}
    return Cell([Tool(order, approval=True, compensate=undo), cancel], **options), made


ORDER = "from host_tools import order; print(order('tea'))"


@pytest.mark.parametrize(
    ("answer", "status"),
    [(True, "success"), (False, "error"), (None, "pending_approval"), ("no", "pending_approval")],
)
def test_only_a_clear_yes_from_a_callback_approves(answer, status):
    async def later(question):
        assert question["arguments"] == {"item": "tea"}
        return answer

    cell, made = shop(approve=lambda question: answer)
    assert cell.run(ORDER).status == status
    assert asyncio.run(shop(approve=later)[0].arun(ORDER)).status == status
    assert made == ["tea"] * (answer is True)


def test_a_program_previews_resumes_and_undoes():
    Path("work").mkdir()
    cell, made = shop(workspace="work", write=True, home="elsewhere")
    code = f"open('note', 'w').write('tea\\n'); {ORDER}"
    preview = cell.run(code, dry_run=True).preview
    assert "+tea" in preview["diff"] and preview["skipped_writes"][0]["tool"] == "order"

    pending = cell.run(code)
    cell.answer(pending.approval, True)
    assert (asyncio.run(cell.aresume(pending.run_id)).output, made) == ("1\n", ["tea"])
    with pytest.raises(ValueError, match="it has ended"):
        cell.resume(pending.run_id)
    assert cell.show("last")["calls"][0]["approved_by"] == "the host program"
    assert cell.diff(pending.run_id) == preview["diff"]
    assert cell.undo("last")["not_undone"] == []
    assert (made, Path("work/note").exists()) == (["cancelled"], False)


def test_a_run_is_recorded_though_python_exits_at_once():
    program = "import toolcell; cell = toolcell.Cell(); cell.run('print(42)')"
    subprocess.run([sys.executable, "-c", program], check=True)
    shown = subprocess.check_output(["toolcell", "runs", "show", "last", "--json"])
    assert json.loads(shown)["result"]["output"] == "42\n"


def test_a_run_that_cannot_be_resumed_is_told_of_the_standing_approval():
    # A native run that has made a write cannot be replayed.
    assert run(SCRIPT, "--backend=local")["status"] == "pending_approval"
    approve = ["toolcell", "runs", "approve", "last"]
    once = subprocess.run(approve, capture_output=True, text=True)
    assert once.returncode == 125 and "add --for always" in once.stderr
    always = subprocess.run([*approve, "--for=always"], capture_output=True, text=True)
    assert always.returncode == 125 and "approval stands, so run the script" in always.stderr
    assert run(SCRIPT, "--backend=local")["status"] == "success"
