"""Conversations over HTTP: messages, streams, bad input, and what each token may see."""

import base64
import json
from pathlib import Path

import httpx2
import jsonschema
import pytest
from conftest import APPROVER, command, eventually
from jobs_support import query
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from scripted_model import HANG, call, say, script, steps
from test_http import events, execute

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
WAIT_FOR_GO = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.02)\nprint('went')"


def start(api, **options):
    """Starts a conversation, and returns its path."""
    return f"/v1/conversations/{api.post('/v1/conversations', json=options).json()['id']}"


def send(api, path, *all_steps, headers=None, **fields):
    return api.post(f"{path}/messages", json={"text": steps(*all_steps), **fields}, headers=headers)


def when_done(api, path):
    return eventually(lambda: (shown := api.get(path).json())["state"] == "done" and shown)


def test_answers_match_the_openapi_file_and_the_command(serve, model, home):
    (home / "config.toml").write_text("[prices]\nm = { input = 1000, output = 2000 }")
    api = serve(*model.flags)
    spec = api.get("/openapi.json").json()

    def checked(method, route, path=None, **options):
        response = api.request(method, path or route, **options)
        described = spec["paths"][route][method]["responses"][str(response.status_code)]
        schema = described["content"]["application/json"]["schema"]
        jsonschema.validate(response.json(), {**schema, "components": spec["components"]})
        return response.json()

    def at(method, ending, **options):
        return checked(method, "/v1/conversations/{id}" + ending, path + ending, **options)

    path = "/v1/conversations/" + checked("post", "/v1/conversations")["id"]
    assert at("get", "")["messages"] == []
    plan = call("todo", todos=[{"id": "1", "content": "Add", "status": "completed"}])
    text = steps(plan, call("delegate_task", goal=steps(say("Hi."))), script("print(6 * 7)"))
    outcome = at("post", "/messages", json={"text": text, "metadata": {"ticket": 7}})
    printed = command("agent", text, *model.flags)
    own = {"conversation_id": 0, "duration_seconds": 0}
    assert outcome["answer"].strip() == "42" and outcome | own == printed | own

    shown = at("get", "")
    assert shown["tasks"][0]["outcome"] == outcome and shown["plan"][0]["content"] == "Add"
    child = api.get(f"/v1/conversations/{shown['children'][0]['id']}").json()
    assert (child["parent"], child["messages"][-1]["text"]) == (shown["id"], "Hi.")
    assert send(api, f"/v1/conversations/{child['id']}", say("No.")).status_code == 409
    first, *_, last = at("get", "/events")["events"]
    assert (first["metadata"]["input"], last["type"]) == ({"ticket": 7}, "TaskCompleted")
    stages = at("get", "/trace")["stages"]
    assert {name: it["requests"] for name, it in stages.items()} == {"answer": 4, "child": 1}
    assert stages["child"]["cost"] == pytest.approx(0.12)
    assert at("post", "/cancel") == {"cancelled": []}
    assert checked("get", "/v1/conversations")["conversations"][0]["ending"] == "answered"
    assert checked("get", "/v1/access")["has_model"]

    families = text_string_to_metric_families(api.get("/metrics").text)
    samples = {(it.name, *it.labels.values()): it.value for f in families for it in f.samples}
    assert samples["toolcell_agent_tasks_total", "answered"] == 2
    assert samples["toolcell_agent_input_tokens_total", "answer"] == 400
    assert samples["toolcell_agent_output_tokens_total", "child"] == 10

    task = at("post", "/messages", json={"text": "/stop", "wait": False})["task_id"]
    when_done(api, path)
    task = checked("get", "/v1/conversations/{id}/tasks/{task}", f"{path}/tasks/{task}")
    assert task["outcome"]["ending"] == "answered" and model.requests[-1]["messages"][-1] == {
        "role": "user",
        "content": "/stop",
    }


@pytest.mark.parametrize("asked", [{"stream": True}, {"headers": {"Accept": "text/event-stream"}}])
def test_a_stream_has_the_events_and_ends_with_the_outcome(serve, model, asked):
    api = serve(*model.flags)
    path = start(api)
    stream = list(events(send(api, path, script("print('é')", "Let me see."), **asked)))
    names = [name for name, _ in stream]
    assert names[:3] == ["started", "TaskStarted", "Text"]
    assert names.index("ToolInvoked") < names.index("Output") < names.index("ToolFinished")
    assert stream[2][1]["metadata"] == "Let me see."
    task = api.get(f"{path}/tasks/{stream[0][1]['task_id']}").json()
    assert stream[-1] == ("result", task["outcome"]) and task["outcome"]["answer"].strip() == "é"


def test_a_client_that_leaves_stops_nothing_and_messages_keep_their_order(serve, model):
    Path("work").mkdir()
    api = serve(*model.flags, "--workspace", "work")
    path = start(api)
    body = {"text": steps(script(WAIT_FOR_GO)), "stream": True}
    with api.stream("POST", f"{path}/messages", json=body) as response:
        assert "ToolInvoked" in (name for name, _ in events(response))
    with pytest.raises(httpx2.ReadTimeout):
        api.post(f"{path}/messages", json={"text": steps(say("second"))}, timeout=0.3)
    eventually(lambda: len(api.get(path).json()["tasks"]) == 2)
    accepted = send(api, path, say("third"), wait=False)
    assert accepted.status_code == 202
    assert api.get(accepted.headers["Location"]).json()["state"] == "queued"
    Path("work/go").touch()
    answers = [task["outcome"]["answer"].strip() for task in when_done(api, path)["tasks"]]
    assert answers == ["went", "second", "third"]


def test_a_message_sent_again_under_its_key_is_answered_once(serve, model):
    api = serve(*model.flags)
    path = start(api)
    first, again = (send(api, path, say("One."), headers={"Idempotency-Key": "k"}) for _ in "12")
    assert first.json() == again.json() and len(model.requests) == 1
    assert send(api, path, say("Two."), headers={"Idempotency-Key": "l"}).json()["answer"] == "Two."


def test_options_and_images_reach_the_model(serve, model):
    Path("work").mkdir()
    api = serve(*model.flags, "--workspace", "work", "--write")
    path = start(api, system="Speak like a sailor.", write=False, max_turns=1)
    outcome = send(api, path, script("open('a', 'w').write('x')")).json()
    assert outcome["ending"] == "turn_limit" and not Path("work/a").exists()
    assert "Speak like a sailor." in json.dumps(model.requests[0]["messages"][0])

    path = start(api)
    body = {"images": [{"data": f"{PIXEL[:76]}\r\n{PIXEL[76:]}\n"}], "wait": False}
    accepted = api.post(f"{path}/messages", content="\ufeff" + json.dumps(body))
    assert accepted.status_code == 202, accepted.text
    eventually(lambda: len(model.requests) > 1)
    assert f"data:image/png;base64,{PIXEL}" in json.dumps(model.requests[-1])
    assert api.get(path).json()["messages"][0]["images"] == [{"mime": "image/png", "data": PIXEL}]


def test_bad_input_is_refused_with_its_cause_and_nothing_is_stored(serve, model):
    api = serve(*model.flags, "--timeout", "60")
    for options, cause in [
        ({"colour": 1}, "colour"),
        ({"max_turns": 1000}, "max_turns"),
        ({"model": "other"}, "other"),
        ({"tools": ["nothing"]}, "nothing"),
        ({"timeout": 61}, "timeout"),
        ([], "JSON object"),
    ]:
        refusal = api.post("/v1/conversations", json=options)
        assert refusal.status_code in (400, 403) and cause in refusal.json()["error"], options
    assert api.get("/v1/conversations").json() == {"conversations": []}
    assert "limit" in api.get("/v1/conversations?limit=x").json()["error"]

    path = start(api)
    for body, cause in [
        ({}, '"text"'),
        ({"text": " "}, ""),
        ({"text": 1}, "string"),
        ({"message": "hi"}, "message"),
        ({"text": "hi", "stream": "yes"}, "stream"),
        ({"text": "hi", "stream": True, "wait": False}, "wait"),
        ({"text": "hi", "images": [{"data": "?"}]}, "base64"),
        ({"text": "hi", "images": [{"data": base64.b64encode(b"text").decode()}]}, "PNG"),
        ({"text": "hi", "metadata": {"a": "x" * 20_000}}, "metadata"),
    ]:
        refusal = api.post(f"{path}/messages", json=body)
        assert refusal.status_code == 400 and cause in refusal.json()["error"], body
    assert send(api, path, headers={"Idempotency-Key": "k" * 256}).status_code == 400
    assert api.post(f"{path}/messages", content=b" " * (17 << 20)).status_code == 413
    for unknown in ["/v1/conversations/nothing", "/v1/conversations/last", path[:-1]]:
        assert api.get(unknown).status_code == send(api, unknown).status_code == 404
    assert [api.get(f"{path}/tasks/{task}").status_code for task in ["1", "x"]] == [404, 404]
    assert api.post(f"{path}/resume").status_code == 409
    assert api.get(path).json()["tasks"] == [] and model.requests == []


def test_a_full_inbox_gets_429_and_a_cancel_ends_every_message(serve, model):
    api = serve(*model.flags)
    path = start(api)
    assert {send(api, path, HANG, wait=False).status_code for _ in range(100)} == {202}
    refusal = send(api, path, HANG)
    assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "1")
    cancelled = api.post(f"{path}/cancel").json()["cancelled"]
    assert [outcome["ending"] for outcome in cancelled] == ["interrupted"] * 100
    assert len(model.requests) == 1
    assert send(api, path, say("Back.")).json()["answer"] == "Back."


def test_the_agent_is_closed_to_http_until_the_owner_opens_it(serve, model, home, monkeypatch):
    path = "/v1/conversations/" + command("agent", "hi", *model.flags)["conversation_id"]
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up-for-this-test")
    config = f"model = 'm'\nbase_url = '{model.flags[-1]}'\n"
    (home / "config.toml").write_text(config)
    api = serve()
    refusals = [api.get("/v1/conversations"), api.post("/v1/conversations")]
    refusals += [api.get(path + ending) for ending in ["", "/events", "/trace", "/tasks/1"]]
    refusals += [api.post(f"{path}/{ending}") for ending in ["messages", "resume", "cancel"]]
    for refusal in refusals:
        assert refusal.status_code == 501 and "--model" in refusal.json()["error"]
    assert api.get(path, headers=APPROVER).json()["messages"][-1]["text"] == "Hello."
    assert len(model.requests) == 1

    (home / "config.toml").write_text(config + "[entrances]\nhttp = ['read_file']")
    api = serve()
    outcome = send(api, path, script("import host_tools; host_tools.search_files('a')")).json()
    assert "error" in outcome["answer"] and outcome["tool_calls"] == 0
    assert [task["entrance"] for task in api.get(path).json()["tasks"]] == ["terminal", "http"]


def test_the_approval_token_reads_and_sends_nothing(serve, model, home):
    (home / "USER.md").write_text("- The vault is in Bern\n")
    api = serve(*model.flags)
    path = start(api)
    send(api, path, say("Hi."))
    for ending in ["", "/events", "/trace"]:
        shown = api.get(path + ending, headers=APPROVER)
        assert "Hi." in shown.text and "Bern" not in shown.text
        assert api.get(path + ending, headers={"Authorization": ""}).status_code == 401
    assert api.post("/v1/conversations", headers=APPROVER).status_code == 403
    assert send(api, path, say("No."), headers=APPROVER).status_code == 403
    assert len(model.requests) == 1


def test_the_agents_scripts_share_the_servers_slots(serve, model):
    Path("work").mkdir()
    api = serve(*model.flags, "--workspace", "work", "--write", "--jobs", "1")
    path = start(api)
    send(api, path, script(f"open('begun', 'w').close()\n{WAIT_FOR_GO}"), wait=False)
    eventually(Path("work/begun").exists)
    with api.stream("POST", "/v1/execute", json={"code": "print(1)", "stream": True}) as response:
        stream = events(response)
        run_id = next(stream)[1]["run_id"]
        send(api, start(api), say("A turn needs no slot."))
        assert api.get(f"/v1/runs/{run_id}").json()["state"] == "queued"
        Path("work/go").touch()
        assert list(stream)[-1][1]["output"] == "1\n"


def test_a_plain_script_gets_no_model_from_a_server_that_has_one(serve, model):
    api = serve(*model.flags)
    for spending in ["delegate_task(goal='Hi')", "ask_model('Hi')"]:
        assert execute(api, f"import host_tools; host_tools.{spending}").json()["status"] == "error"
    assert model.requests == []


def test_an_outcome_that_is_fetched_by_its_address_leaves_the_outbox(serve, model):
    api = serve(*model.flags)
    send(api, start(api), say("Hi."), wait=False)
    eventually(lambda: query("SELECT is_delivered FROM outbox") == [(1,)])
