"""`toolcell serve --a2a`, as the official client and a plain JSON-RPC peer see it."""

import base64
import json
import subprocess
from pathlib import Path

import pytest
from a2a import types
from a2a.utils import errors
from a2a_peer import (
    HELD,
    PAYMENT,
    PEERS,
    TOKENS,
    Peer,
    a2a_server,  # noqa: F401
    answers,
    audit_log,
    message,
    note,
    state,
)
from conftest import APPROVER, command, eventually, paid
from google.protobuf.json_format import MessageToDict, ParseDict
from scripted_model import HANG, say, script, steps

CARD = "/.well-known/agent-card.json"
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(40)).decode()
RANDOM = "q7Zt0mK2vX9bLr4TnW8cY1dHs6Jf3GpA5eUo"


def request(text, **fields):
    return ParseDict({"message": message(text, **fields)}, types.SendMessageRequest())


def joined(events):
    """Returns the text of each artifact, as a client that honours `append` has it in the end."""
    texts = {}
    for update in (it.artifact_update for it in events if it.HasField("artifact_update")):
        before = texts[update.artifact.artifact_id] if update.append else ""
        texts[update.artifact.artifact_id] = before + update.artifact.parts[0].text
    return list(texts.values())


def test_the_card_is_open_and_names_the_address_that_the_client_used(a2a):
    server = a2a()
    del server.headers["Authorization"]
    response = server.get(CARD)
    card = ParseDict(response.json(), types.AgentCard())
    [interface] = card.supported_interfaces
    assert interface.url == f"http://127.0.0.1:{server.base_url.port}/a2a"
    assert (interface.protocol_binding, interface.protocol_version) == ("JSONRPC", "1.0")
    assert card.capabilities.streaming and card.capabilities.push_notifications
    assert card.security_schemes["bearer"].http_auth_security_scheme.scheme == "Bearer"
    assert card.name and card.version and card.skills[0].tags and card.default_input_modes
    assert not any(word in response.text for word in ["north", "token-", "pay", "tmp"])
    assert server.get(CARD, headers={"If-None-Match": response.headers["etag"]}).status_code == 304
    assert "http://localhost:9/a2a" in server.get(CARD, headers={"Host": "localhost:9"}).text
    assert server.get(CARD, headers={"Host": "other.test"}).status_code == 403

    skills = 'skills = [{ id = "audit", description = "Checks the books" }]'
    server = a2a(settings=f'name = "Books"\npublic_url = "https://books.test/in/"\n{skills}')
    card = server.get(CARD, headers={"Host": "books.test"}).json()
    assert card["supportedInterfaces"][0]["url"] == "https://books.test/in/a2a"
    assert (card["name"], card["skills"][0]["name"]) == ("Books", "audit")


def test_nothing_is_offered_to_peers_without_the_option(serve):
    server = serve()
    assert [server.get(CARD).status_code, server.post("/a2a").status_code] == [404, 404]


@pytest.mark.parametrize(
    "table, cause",
    [
        ('[a2a_server.peers.a]\ntoken = "short"', "peers.a: its token must have at least 8"),
        (PEERS.replace("south-", "north-"), "peers.south: its token must differ"),
        (PEERS + 'tools = ["raed_file"]', "raed_file"),
        ('[a2a_server]\npublic_url = "books.test"', "public_url must be an http or https URL"),
        ("[a2a_server]\nrate = 3", 'there is no setting "rate"'),
    ],
)
def test_a_mistake_in_the_config_stops_the_start(home, model, table, cause):
    (home / "config.toml").write_text(table)
    words = ["toolcell", "serve", "--a2a", "--listen", "127.0.0.1:0", *model.flags]
    ran = subprocess.run(words, capture_output=True, text=True, timeout=120)
    assert ran.returncode != 0 and cause in ran.stderr and "-token-" not in ran.stderr, ran.stderr


@pytest.mark.anyio
async def test_the_official_client_sends_reads_and_lists(a2a, model):
    peer = Peer(a2a())
    async with peer.official(streaming=False) as client:

        async def send(text, **fields):
            [response] = [it async for it in client.send_message(request(text, **fields))]
            return response.task

        first = await send(steps(say("One.")))
        assert first.status.state == types.TaskState.TASK_STATE_COMPLETED
        assert answers(MessageToDict(first)) == ["One."]
        assert [it.role for it in first.history] == [types.Role.ROLE_USER, types.Role.ROLE_AGENT]
        second = await send(steps(say("Two.")), contextId=first.context_id)
        assert second.context_id == first.context_id and second.id != first.id
        assert "One." in [it["content"] for it in model.requests[-1]["messages"]]
        failed = await send(steps({"status": 400}))
        assert await client.get_task(types.GetTaskRequest(id=first.id)) == first
        short = await client.get_task(types.GetTaskRequest(id=first.id, history_length=1))
        assert [it.role for it in short.history] == [types.Role.ROLE_AGENT]

        async def listed(**fields):
            return await client.list_tasks(types.ListTasksRequest(**fields))

        async def ids(**fields):
            return [task.id for task in (await listed(**fields)).tasks]

        page = await listed(page_size=2)
        assert [task.id for task in page.tasks] == [failed.id, second.id]
        assert page.total_size == 3 and not page.tasks[1].artifacts
        assert await ids(page_token=page.next_page_token) == [first.id]
        assert await ids(context_id=first.context_id) == [second.id, first.id]
        assert await ids(status=types.TaskState.TASK_STATE_FAILED) == [failed.id]
        assert await ids(status=types.TaskState.TASK_STATE_AUTH_REQUIRED) == []
        assert await ids(status_timestamp_after=second.status.timestamp) == [failed.id, second.id]
        assert (await listed(include_artifacts=True)).tasks[2] == first

        with pytest.raises(errors.TaskNotFoundError):
            await client.get_task(types.GetTaskRequest(id="none"))
        with pytest.raises(errors.TaskNotCancelableError):
            await client.cancel_task(types.CancelTaskRequest(id=first.id))
        with pytest.raises(errors.UnsupportedOperationError):
            await send("More.", taskId=first.id)
    last = peer.call("ListTasks", pageSize=3)
    assert last["nextPageToken"] == "" and last["tasks"][0]["status"]["timestamp"].endswith("Z")


@pytest.mark.anyio
async def test_text_is_streamed_as_it_is_written_and_secrets_stay_masked(a2a, model):
    peer = Peer(a2a())
    pieces = ["Use ", "south-to", "ken-1234 or gh", f"p_{RANDOM[:9]}", f"{RANDOM[9:]} now."]
    masked = "Use [secret:south.token] or [secret:api_key] now."
    async with peer.official() as client:
        events = []
        async for event in client.send_message(request(steps({"pieces": pieces}))):
            events.append(event)
            if event.HasField("artifact_update"):
                model.gate.set()
        kinds = [event.WhichOneof("payload") for event in events]
        assert kinds[:3] == ["task", "status_update", "artifact_update"]
        assert events[1].status_update.status.state == types.TaskState.TASK_STATE_WORKING
        assert events[2].artifact_update.artifact.parts[0].text == "Use "
        assert events[-2].artifact_update.last_chunk and joined(events) == [masked]
        assert events[-1].status_update.status.state == types.TaskState.TASK_STATE_COMPLETED
        assert all(it.artifact_update.append for it in events[3:-1])
        assert answers(peer.call("GetTask", id=events[0].task.id)) == [masked]
        with pytest.raises(errors.UnsupportedOperationError):
            await client.subscribe(types.SubscribeToTaskRequest(id=events[0].task.id)).__anext__()


@pytest.mark.anyio
async def test_a_status_notice_is_never_the_result(a2a, model, home):
    peer = Peer(a2a())
    failed = peer.send(steps({"status": 400}))
    assert state(failed) == "FAILED" and "artifacts" not in failed
    assert "4711" not in note(failed) and "4711" in json.dumps(audit_log(peer.server))

    async with peer.official() as client:
        prompt = steps(script("print(6 * 7)", "Working on it. "), say("It is 42."))
        assert joined([it async for it in client.send_message(request(prompt))]) == ["It is 42."]

        events = []
        async for event in client.send_message(request(steps(HELD))):
            events.append(event)
            if joined(events) == ["Held "]:
                await client.cancel_task(types.CancelTaskRequest(id=events[0].task.id))
        assert joined(events) == [""]
        assert events[-1].status_update.status.state == types.TaskState.TASK_STATE_CANCELED


def test_peers_are_kept_apart_and_their_tokens_open_nothing_else(a2a, model, home):
    (home / "MEMORY.md").write_text("The safe's code is 9021.")
    server = a2a()
    north, south = Peer(server, "north"), Peer(server, "south")
    task = north.send(steps(say("For the north.")), contextId="shared")
    offered = json.dumps(model.requests[-1])
    assert "9021" not in offered and "session_search" not in offered and "a2a:north" in offered
    south.send("What was said?", contextId="shared")
    assert "For the north." not in json.dumps(model.requests[-1])
    for method in ["GetTask", "CancelTask", "SubscribeToTask"]:
        assert south.error(method, id=task["id"]) == (-32001, f"task not found: {task['id']}")
    for verb in ["Create", "Get", "Delete"]:
        method = f"{verb}TaskPushNotificationConfig"
        assert south.error(method, taskId=task["id"], id="a", url="http://a.test")[0] == -32001
    assert south.error("ListTaskPushNotificationConfigs", taskId=task["id"])[0] == -32001
    assert south.error("SendMessage", message=message("Hi", taskId=task["id"]))[0] == -32001
    assert [peer.call("ListTasks")["totalSize"] for peer in (south, Peer(server))] == [1, 0]

    for headers in [APPROVER, {"Authorization": "Bearer wrong"}, {"Authorization": ""}]:
        refusal = server.post("/a2a", json={}, headers=headers)
        assert (refusal.status_code, refusal.headers["www-authenticate"]) == (401, "Bearer")
    for path in ["/v1/runs", "/v1/conversations", "/v1/tools", "/mcp", "/metrics"]:
        assert server.get(path, headers=north.headers).status_code == 401
    assert server.get("/v1/conversations").status_code == 501
    ran = server.post("/v1/execute", json={"code": "print('north-' + 'token-1234')"}).json()
    assert ran["output"] == "[secret:north.token]\n"

    north.send(f"/new {TOKENS['south']}", contextId="shared")
    assert "> /new [secret:south.token]" in model.requests[-1]["messages"][-1]["content"]
    assert "For the north." in json.dumps(model.requests[-1])
    log = audit_log(server)
    own = [it["event"] for it in log if it.get("task") == task["id"] and it["peer"] == "north"]
    assert sorted(own) == ["message", "state", "state"]
    assert [it["peer"] for it in log if it["event"] == "refusal"] == [None] * 3
    assert "-token-1234" not in json.dumps([log, north.call("ListTasks")])


def test_a_peer_never_approves_and_the_task_goes_on_once_the_owner_has(a2a, home):
    peer = Peer(server := a2a(), "north")
    task = peer.send(PAYMENT)
    assert state(task) == "INPUT_REQUIRED" and "owner" in note(task) and "artifacts" not in task
    assert state(peer.send("/approve", taskId=task["id"])) == "INPUT_REQUIRED"
    later = peer.send(steps(say("Later.")), contextId=task["contextId"])
    assert state(later) == "INPUT_REQUIRED" and "earlier task" in note(later)
    [run] = [it["run"] for it in audit_log(server) if it["event"] == "approval"]
    assert server.post(f"/v1/runs/{run}/approve", headers=peer.headers).status_code == 401
    assert server.post(f"/v1/runs/{run}/approve").status_code == 403
    assert not Path("paid").exists()

    command("runs", "approve", run)
    assert answers(peer.wait(later, "COMPLETED")) == ["Later."]
    assert answers(peer.wait(task, "COMPLETED"))[0] == "Paid." and paid() == ["rent"]

    second = peer.send(PAYMENT)
    asked = command("runs", "show", "last")["approval"]
    path, body = f"/v1/runs/{asked['run_id']}/approve", {"digest": asked["digest"]}
    assert server.post(path, json=body, headers=APPROVER).status_code == 200
    assert answers(peer.wait(second, "COMPLETED")) == ["Paid."] and paid() == ["rent"] * 2

    third = peer.send(PAYMENT)
    assert state(peer.call("CancelTask", id=third["id"])) == "CANCELED"
    assert command("runs", "show", "last").get("approval") is None
    assert state(peer.send("Hi.", contextId=third["contextId"])) == "COMPLETED"
    assert paid() == ["rent"] * 2


def test_a_cancel_or_a_timeout_ends_only_its_own_task(a2a, model):
    peer = Peer(a2a())
    first = peer.start(steps(HANG), contextId="c")
    second, third = (peer.start(steps(say(text)), contextId="c") for text in ["Two.", "Three."])
    eventually(lambda: model.in_flight == 1)
    assert state(peer.call("CancelTask", id=second["id"])) == "CANCELED"
    assert [state(peer.call("GetTask", id=it["id"])) for it in (first, third)] == [
        "WORKING",
        "SUBMITTED",
    ]
    assert state(peer.call("CancelTask", id=first["id"])) == "CANCELED"
    assert answers(peer.wait(third, "COMPLETED")) == ["Three."]
    assert "Two." not in json.dumps(model.requests)

    late = Peer(a2a(settings='task_timeout = "300ms"')).send(steps(HANG))
    assert state(late) == "FAILED" and "0.3 s (task_timeout)" in note(late)
    eventually(lambda: model.in_flight == 0)


def test_parts_go_in_and_files_come_out(a2a, model):
    peer = Peer(a2a())
    table = base64.b64encode("\ufeffa,b\r\n1,2".encode()).decode()
    parts = [
        {"text": "Look:"},
        {"data": {"snake_case": [1, "é"]}},
        {"raw": table, "media_type": "Text/CSV; charset=utf-8", "filename": "t.csv"},
        {"raw": PNG, "mediaType": "image/png"},
    ]
    assert state(peer.send(parts)) == "COMPLETED"
    text, image = sorted(
        model.requests[-1]["messages"][-1]["content"], key=lambda it: "text" not in it
    )
    assert '{"snake_case":[1,"é"]}' in text["text"] and '"t.csv":\n> a,b\n> 1,2' in text["text"]
    assert image["image_url"]["url"].endswith(PNG)
    for part in [{"url": "http://a.test/x"}, {"raw": PNG, "mediaType": "application/pdf"}]:
        assert peer.error("SendMessage", message=message([part]))[0] == -32005
    fake = message([{"raw": table, "mediaType": "image/png"}])
    assert "image 1 is not a PNG" in peer.error("SendMessage", message=fake)[1]
    assert peer.call("ListTasks")["totalSize"] == 1

    code = f"open('sum.csv', 'w').write('3'); open('key.txt', 'w').write('gh' + 'p_' + '{RANDOM}')"
    answer, file, notes = peer.send(steps(script(code), say("Done.")))["artifacts"]
    assert answer["parts"] == [{"text": "Done."}]
    assert file["parts"] == [{"raw": "Mw==", "filename": "sum.csv", "mediaType": "text/csv"}]
    assert notes["parts"][0]["text"].startswith("key.txt is not attached")
