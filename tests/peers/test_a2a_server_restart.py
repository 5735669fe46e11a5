"""What the A2A server has accepted survives a kill and a shutdown, and so do its notifications."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from a2a import types
from a2a_peer import (
    HELD,
    PAYMENT,
    PEERS,
    Peer,
    Receiver,
    a2a_server,  # noqa: F401
    answers,
    audit_log,
    kill,
    message,
    note,
    state,
)
from conftest import command, eventually, paid, run
from scripted_model import HANG, say, script, steps

SMALL_PAYMENT = script("from host_tools import pay; pay(to='tea')")


@pytest.mark.anyio
async def test_contexts_and_tasks_go_on_after_a_kill(a2a, model):
    peer = Peer(server := a2a(), "north")
    done = peer.send(steps(say("Remember me.")))
    waiting = peer.send(PAYMENT)
    sent = {"text": steps(SMALL_PAYMENT, HELD), "messageId": "1"}
    with ThreadPoolExecutor(4) as pool:
        [id] = {task["id"] for task in pool.map(lambda _: peer.start(**sent), range(4))}
    eventually(lambda: len(model.requests) == 4)
    kill(server)

    peer = Peer(a2a(), "north")
    assert peer.call("GetTask", id=done["id"]) == done
    async with peer.official() as client:
        events = []
        async for event in client.subscribe(types.SubscribeToTaskRequest(id=id)):
            events.append(event)
            if event.HasField("artifact_update"):
                model.gate.set()
    assert events[0].task.status.state == types.TaskState.TASK_STATE_WORKING
    assert events[-1].status_update.status.state == types.TaskState.TASK_STATE_COMPLETED
    repeat = peer.send(**sent)
    assert (repeat["id"], answers(repeat), paid()) == (id, ["Held and released."], ["tea"])
    assert answers(peer.send(steps(say("Another.")), messageId="1")) == ["Another."]

    peer.send("Who?", contextId=done["contextId"])
    assert "Remember me." in [it["content"] for it in model.requests[-1]["messages"]]
    assert state(peer.call("GetTask", id=waiting["id"])) == "INPUT_REQUIRED"
    [pending] = [it for it in command("runs", "list") if it["status"] == "pending_approval"]
    command("runs", "approve", pending["run_id"])
    assert answers(peer.wait(waiting, "COMPLETED")) == ["Paid."] and paid() == ["tea", "rent"]


def test_other_settings_fail_an_unfinished_task_and_narrow_an_old_context(a2a, model):
    peer = Peer(server := a2a(), "south")
    done, unfinished = peer.send(steps(SMALL_PAYMENT)), peer.start(steps(HANG))
    eventually(lambda: model.in_flight == 1)
    kill(server)

    peers = PEERS + 'tools = ["mailing"]\n[toolsets]\nmailing = ["mail"]'
    peer = Peer(a2a("--model", "other", peers=peers), "south")
    assert "other settings" in note(peer.wait(unfinished, "FAILED"))
    refused = peer.send(steps(SMALL_PAYMENT), contextId=done["contextId"])
    assert "error" in answers(refused)[0] and paid() == ["tea"]


def test_other_grants_fail_a_task_that_waits_for_approval(a2a):
    waiting = Peer(server := a2a()).send(PAYMENT)
    assert state(waiting) == "INPUT_REQUIRED"
    kill(server)
    failed = Peer(a2a("--allow-host", "127.0.0.1:9")).wait(waiting, "FAILED")
    assert "other settings" in note(failed)
    assert "no call of this run waits" in command("runs", "approve", "last", code=125)["error"]


def test_a_token_that_is_changed_or_removed_needs_no_restart(a2a, home):
    server, config = a2a(), home / "config.toml"
    north, south, renewed = Peer(server, "north"), Peer(server, "south"), Peer(server, "north")
    renewed.headers["Authorization"] = "Bearer another-token-1234"
    task = north.send("Hi")

    def statuses():
        return [peer.post("ListTasks", {}).status_code for peer in [north, south, renewed]]

    only_north = '[a2a_server.peers.north]\ntoken = "another-token-1234"'
    config.write_text(config.read_text().replace(PEERS, only_north))
    eventually(lambda: statuses() == [401, 401, 200])
    assert renewed.call("GetTask", id=task["id"]) == task
    config.write_text("[broken")
    assert any("keep their old tokens" in line for line in server.process.stderr)
    assert statuses() == [401, 401, 200] and Peer(server).call("ListTasks")["tasks"] == []


def test_a_toolcell_gets_the_reply_that_another_s_owner_has_approved(a2a, tmp_path):
    peer = Peer(server := a2a(), "north")
    (caller := tmp_path / "caller.toml").write_text(
        f'[a2a_agents.b]\nurl = "{server.base_url}"\ntoken = "north-token-1234"'
    )

    def evaluate(expression):
        code = f"from host_tools import *\nprint({expression})"
        return run(code, "--config", str(caller), "--tools", "a2a")

    context = evaluate(f"a2a_call('b', {PAYMENT!r})['context_id']")["output"].strip()
    [waiting] = [it for it in command("runs", "list") if it["status"] == "pending_approval"]
    command("runs", "approve", waiting["run_id"])
    peer.wait(peer.call("ListTasks")["tasks"][0], "COMPLETED")
    error = evaluate(f"a2a_call('b', {PAYMENT!r}, {context!r})")["error"]
    assert "was not sent" in error and "It is now completed" in error
    assert evaluate(f"a2a_history({context!r})[0]['reply']")["output"] == "Paid.\n"
    assert paid() == ["rent"] and len(peer.call("ListTasks")["tasks"]) == 1


def test_the_owner_can_go_on_with_a_peers_task_in_the_terminal(a2a, home):
    task = Peer(server := a2a(peers=PEERS + 'tools = ["pay"]'), "south").send(PAYMENT)
    conversation = next(it["conversation"] for it in audit_log(server) if it["event"] == "message")
    kill(server)
    command("runs", "approve", "last")
    assert command("agent", "--resume", conversation)["answer"] == "Paid."
    assert answers(Peer(a2a(), "south").wait(task, "COMPLETED")) == ["Paid."] and paid() == ["rent"]


def test_a_shutdown_finishes_tasks_and_a_second_signal_suspends_them(a2a, model):
    with ThreadPoolExecutor() as pool:
        for count, signals in enumerate([1, 2], 1):
            model.gate.clear()
            peer = Peer(server := a2a())
            call = pool.submit(peer.send, steps(HELD))
            eventually(lambda count=count: len(model.requests) == count)
            server.process.send_signal(signal.SIGTERM)
            eventually(lambda server=server: server.get("/health").status_code == 503)
            if signals == 1:
                model.gate.set()
            else:
                server.process.send_signal(signal.SIGTERM)
            assert state(call.result()) == ("COMPLETED" if signals == 1 else "WORKING")
            assert server.process.wait(60) == 0
    model.gate.set()
    assert answers(Peer(a2a()).wait(call.result(), "COMPLETED")) == ["Held and released."]


@pytest.mark.anyio
async def test_pushes_are_checked_retried_and_kept_over_a_kill(a2a, model, home, in_background):
    receiver, stranger = in_background(Receiver()), in_background(Receiver())
    receiver.statuses = {"/flaky": 503, "/moved": 307}
    peer = Peer(server := a2a("--allow-host", receiver.host))

    for url in [f"http://{stranger.host}/", "file:///a", "junk"]:
        options = {"taskPushNotificationConfig": {"url": url}}
        code, why = peer.error("SendMessage", message=message("Hi"), configuration=options)
        assert code == -32602 and "push config is refused" in why
    assert peer.call("ListTasks")["tasks"] == []

    credentials = {"token": "t-1", "authentication": {"scheme": "Bearer", "credentials": "c-1"}}
    flaky = {"url": f"http://{receiver.host}/flaky", **credentials}
    task = peer.send(steps(HELD), {"returnImmediately": True, "taskPushNotificationConfig": flaky})
    injected = {**flaky, "token": "a\r\nb: c", "taskId": task["id"]}
    assert peer.error("CreateTaskPushNotificationConfig", **injected)[0] == -32602
    async with peer.official() as client:
        names = {"task_id": task["id"], "id": "deleted"}
        for name in ["moved", "deleted"]:
            url = f"http://{receiver.host}/{name}"
            config = types.TaskPushNotificationConfig(task_id=task["id"], id=name, url=url)
            assert await client.create_task_push_notification_config(config) == config
        request = types.GetTaskPushNotificationConfigRequest(**names)
        assert await client.get_task_push_notification_config(request) == config
        for _ in range(2):
            request = types.DeleteTaskPushNotificationConfigRequest(**names)
            await client.delete_task_push_notification_config(request)
        request = types.ListTaskPushNotificationConfigsRequest(task_id=task["id"])
        configs = (await client.list_task_push_notification_configs(request)).configs
        assert [config.url.rsplit("/")[-1] for config in configs] == ["flaky", "moved"]

    model.gate.set()
    peer.wait(task, "COMPLETED")
    eventually(lambda: sum(it["event"] == "push_failure" for it in audit_log(server)) == 2)
    eventually(lambda: any(status == 503 for _, status, *_ in receiver.posts))
    kill(server)
    del receiver.statuses["/flaky"]
    peer = Peer(a2a("--allow-host", receiver.host))
    eventually(lambda: "COMPLETED" in receiver.taken("/flaky"))
    assert receiver.taken("/flaky") == ["WORKING", "Held and released.", "COMPLETED"]
    headers = next(headers for path, _, headers, _ in receiver.posts if path == "/flaky")
    assert (headers["X-A2A-Notification-Token"], headers["Authorization"]) == ("t-1", "Bearer c-1")
    failures = peer.call("GetTask", id=task["id"])["metadata"]["toolcell.pushFailures"]
    assert list(failures) == ["moved"] and "HTTP 307" in failures["moved"]

    late = {"taskId": task["id"], "url": f"http://{receiver.host}/late"}
    peer.call("CreateTaskPushNotificationConfig", **late)
    assert eventually(lambda: receiver.taken("/late")) == ["COMPLETED"]
    assert {path for path, *_ in receiver.posts} == {"/flaky", "/moved", "/late"}
    assert not stranger.posts
