"""Conversations over HTTP that stop for an approval, a shutdown or a crash, and go on."""

import signal
from pathlib import Path

import pytest
from conftest import APPROVER, command, eventually, paid
from scripted_model import HANG, call, say, script, steps
from test_conversations_http import WAIT_FOR_GO, send, start, when_done
from test_http import events

PAY = script("from host_tools import pay; pay('ada'); pay('bob', 500); print('paid')")


def pending(api, *all_steps):
    path = start(api)
    outcome = send(api, path, *all_steps).json()
    assert outcome["ending"] == "pending_approval" and paid() == ["ada"]
    return path, outcome["approval"]


def test_only_the_approval_token_approves_and_only_the_question_it_saw(serve, bank, model):
    api = serve(*model.flags)
    path, question = pending(api, PAY)
    assert api.get(path).json()["approval"] == question
    body = {"digest": question["digest"]}
    assert [api.post(f"{path}/{it}", json=body).status_code for it in ["approve", "deny"]] == [
        403
    ] * 2
    assert api.post(f"{path}/resume").json()["ending"] == "pending_approval"
    assert api.post(f"{path}/approve", headers=APPROVER).status_code == 400
    assert api.post(f"{path}/approve", json={"digest": "x"}, headers=APPROVER).status_code == 409
    assert paid() == ["ada"]

    approved = api.post(f"{path}/approve", json={**body, "stream": True}, headers=APPROVER)
    name, outcome = list(events(approved))[-1]
    assert (name, outcome["answer"].strip(), outcome["turns"]) == ("result", "paid", 2)
    assert api.post(f"{path}/approve", json=body, headers=APPROVER).status_code == 409
    assert paid() == ["ada", "bob"] and len(model.requests) == 2


@pytest.mark.parametrize(
    "step", [PAY, call("delegate_task", goal=steps(PAY))], ids=["own", "child"]
)
@pytest.mark.parametrize("verb", ["approve", "deny"])
@pytest.mark.parametrize("route", ["run", "conversation"])
def test_an_answer_makes_the_conversation_go_on(serve, bank, model, step, verb, route):
    api = serve(*model.flags)
    path, question = pending(api, step)
    asked = path if route == "conversation" else f"/v1/runs/{question['run_id']}"
    reply = api.post(
        f"{asked}/{verb}", json={"digest": question["digest"]}, headers=APPROVER
    ).json()
    outcome = reply if route == "conversation" else reply["outcome"]
    assert outcome["ending"] == "answered" and api.get(path).json()["state"] == "done"
    assert {"approve": "paid", "deny": "denied"}[verb] in outcome["answer"]
    assert paid() == {"approve": ["ada", "bob"], "deny": ["ada"]}[verb]
    # A denial ends the child's run along with its parent's, so that child is not asked again.
    assert len(model.requests) == (2 if step is PAY else {"approve": 4, "deny": 3}[verb])
    if (route, verb) == ("run", "approve"):
        assert reply["result"]["status"] == "success"


def test_a_question_outlives_the_server_and_can_be_answered_by_the_command(serve, bank, model):
    api = serve(*model.flags)
    path, question = pending(api, PAY)
    api.process.kill()
    api.process.wait()
    other = serve(*model.flags, "--env", "REGION=eu")
    refusal = other.post(f"{path}/approve", json={"digest": question["digest"]}, headers=APPROVER)
    assert refusal.status_code == 409 and "other settings" in refusal.json()["error"]
    command("runs", "approve", question["run_id"])
    api = serve(*model.flags)
    assert api.post(f"{path}/resume").json()["answer"].strip() == "paid"
    assert paid() == ["ada", "bob"]


def test_a_message_from_the_terminal_does_not_move_to_the_servers_model(serve, bank, model):
    outcome = command("agent", steps(PAY), *model.flags, code=75)
    api = serve(*model.flags)
    path, question = f"/v1/conversations/{outcome['conversation_id']}", outcome["approval"]
    body = {"digest": question["digest"]}
    for refusal in [
        api.post(f"{path}/approve", json=body, headers=APPROVER),
        api.post(f"{path}/resume", headers=APPROVER),
    ]:
        assert refusal.status_code == 409 and "toolcell agent --resume" in refusal.json()["error"]
    reply = api.post(f"/v1/runs/{question['run_id']}/approve", json=body, headers=APPROVER).json()
    assert reply["result"]["output"] == "paid\n" and len(model.requests) == 1


def test_a_cancel_stops_a_request_and_says_what_had_happened(serve, bank, model):
    api = serve(*model.flags)
    path = start(api)
    body = {"text": steps(script("import host_tools; host_tools.pay('ada')"), HANG), "stream": True}
    with api.stream("POST", f"{path}/messages", json=body) as response:
        eventually(lambda: len(model.requests) == 2)
        [cancelled] = api.post(f"{path}/cancel").json()["cancelled"]
        assert list(events(response))[-1] == ("result", cancelled)
    assert cancelled["ending"] == "interrupted" and "pay" in cancelled["side_effects"][0]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_the_next_start_answers_what_was_accepted(serve, bank, model, stop):
    flags = [*model.flags, "--drain-timeout", "100ms"]
    api = serve(*flags)
    path = start(api)
    code = "import host_tools, time; host_tools.pay('ada'); time.sleep(1); print('went')"
    send(api, path, script(code), wait=False)
    send(api, path, say("second"), wait=False)
    runs = eventually(lambda: api.get("/v1/runs").json()["runs"])
    run = f"/v1/runs/{runs[0]['run_id']}"
    eventually(lambda: [it["state"] for it in api.get(run).json()["calls"]] == ["succeeded"])
    api.process.send_signal(stop)
    assert api.process.wait() == (0 if stop == signal.SIGTERM else -stop)
    tasks = when_done(serve(*flags), path)["tasks"]
    assert [task["outcome"]["answer"].strip() for task in tasks] == ["went", "second"]
    assert paid() == ["ada"] and len(model.requests) == 3


def test_a_shutdown_finishes_its_messages_and_takes_no_more(serve, model):
    Path("work").mkdir()
    api = serve(*model.flags, "--workspace", "work", "--drain-timeout", "60")
    path = start(api)
    body = {"text": steps(script(WAIT_FOR_GO), script("print('again')")), "stream": True}
    with api.stream("POST", f"{path}/messages", json=body) as response:
        api.process.terminate()
        eventually(lambda: api.get("/health").status_code == 503)
        assert api.post("/v1/conversations").status_code == send(api, path).status_code == 503
        Path("work/go").touch()
        assert list(events(response))[-1][1]["answer"].strip() == "again"
    api.close()
    assert api.process.wait() == 0
