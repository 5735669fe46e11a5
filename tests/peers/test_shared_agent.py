"""Conversations, memory, skills, jobs, bots and chats, through several nodes on one database."""

import collections
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import bots_rig
import pytest
import shared_rig
from a2a_peer import Peer, answers
from bots_rig import OWNER, heard, relay
from chats.json_platforms import Webhook
from conftest import APPROVER, HERE, command, eventually, paid
from jobs_support import PAY, WAIT_TOOL, add, runs, toolcell, wait_for
from scripted_model import HANG, call, say, script, steps
from shared_rig import kill, stopped, succeeds
from test_conversations_http import send, start, when_done
from test_http import execute

database, nodes = shared_rig.database, shared_rig.nodes
team = bots_rig.team

BANK = (HERE.parent / "suite/bank.toml").read_text()
TOOLS = BANK + WAIT_TOOL + "[effects.wait]\nread_only = true\n"
PAY_WAIT_PAY = "import host_tools as t\nt.pay('before')\nt.wait()\nt.pay('after')\nprint('paid')"
SKILL = "---\nname: greet\ndescription: Greets people\n---\nImport the module, and call it.\n"
GREET = "from host_skills.greet.main import greeting\nprint(greeting())"


def write_skill(home):
    (home / "skills/greet/scripts").mkdir(parents=True)
    (home / "skills/greet/SKILL.md").write_text(SKILL)
    (home / "skills/greet/scripts/main.py").write_text("def greeting():\n    return 'one'\n")


def roles(conversation):
    return [message["role"] for message in conversation["messages"]]


def test_a_conversation_is_written_to_and_read_through_any_node(nodes, model):
    first, second = (nodes.start(*model.flags, "--mode=both", config=BANK) for _ in range(2))
    path = start(first)
    begin = [script("n = 41", session="mine"), call("write_file", path="note", content="kept")]
    assert send(second, path, *begin, say("A walrus.")).json()["ending"] == "answered"
    assert send(first, path, script("print(n + 1)", session="mine")).json()["answer"] == "42\n"
    assert "kept" in send(first, path, call("read_file", path="note")).json()["answer"]

    asked = send(first, path, script(PAY + "pay('bob', 500)\nprint('paid')")).json()["approval"]
    approved = second.post(f"{path}/approve", json={"digest": asked["digest"]}, headers=APPROVER)
    assert approved.json()["answer"] == "paid\n" and paid() == ["bob"]

    with ThreadPoolExecutor(8) as pool:
        for number, node in enumerate([first, second] * 4):
            key = {"Idempotency-Key": str(number // 2)}
            pool.submit(send, node, path, say(str(number // 2)), headers=key)
    shown = when_done(second, path)
    assert len(shown["tasks"]) == 8 and roles(shown)[-8:] == ["user", "assistant"] * 4
    assert first.get(f"{path}/events").json() == second.get(f"{path}/events").json()
    assert path.endswith(command("conversations", "search", "walruses")[0]["conversation"])


def test_a_task_is_cancelled_through_another_node(nodes, model):
    first, second = (nodes.start(*model.flags) for _ in range(2))
    path = start(first)
    send(first, path, HANG, wait=False)
    send(second, path, say("Never."), wait=False)
    eventually(lambda: model.in_flight)
    cancelled = second.post(f"{path}/cancel").json()["cancelled"]
    assert [outcome["ending"] for outcome in cancelled] == ["interrupted"] * 2
    assert len(model.requests) == 1 and send(second, path, say("Hi.")).json()["answer"] == "Hi."


@pytest.mark.parametrize("fault", ["stop", "terminate"])
def test_a_live_node_finishes_the_task_of_one_that_is_gone(nodes, model, fault):
    first = nodes.start(*model.flags, "--drain-timeout=0.1s", config=TOOLS, lease="3s")
    second = nodes.start(*model.flags, config=TOOLS)
    path = start(second)
    child = call("delegate_task", goal=steps(script(PAY_WAIT_PAY)))
    succeeds(lambda: send(first, path, child, say("Done."), wait=False))
    eventually(Path("waiting").exists)
    send(second, path, say("Next."), wait=False)
    if fault == "terminate":
        first.process.terminate()
        first.process.wait()
    with stopped(first):
        Path("go").touch()
        finished = when_done(second, path)
    assert [task["outcome"]["answer"] for task in finished["tasks"]] == ["Done.", "Next."]
    events = second.get(f"{path}/events").json()

    if fault == "stop":
        # The node takes new work only once all of its old work has ended.
        other = start(second)
        assert succeeds(lambda: send(first, other, say("Back.")))["answer"] == "Back."
    assert paid() == ["before", "after"]
    assert second.get(path).json() == finished and second.get(f"{path}/events").json() == events


def test_a_task_is_taken_over_though_no_message_follows(nodes, model):
    first = nodes.start(*model.flags, config=TOOLS, lease="3s")
    second = nodes.start(*model.flags, config=TOOLS)
    path = start(second)
    succeeds(lambda: send(first, path, script(PAY_WAIT_PAY), wait=False))
    eventually(Path("waiting").exists)
    kill(first)
    Path("go").touch()
    assert when_done(second, path)["tasks"][0]["outcome"]["answer"] == "paid\n"
    assert paid() == ["before", "after"]


def test_all_nodes_have_one_memory_and_no_edit_is_lost(nodes, model):
    config = "[memory]\nwrite_approval = false"
    both = [nodes.start(*model.flags, config=config) for _ in range(2)]

    def remember(number):
        node = both[number % 2]
        return send(node, start(node), call("memory", entry=f"Fact {number}.")).json()["answer"]

    with ThreadPoolExecutor(10) as pool:
        list(pool.map(remember, range(10)))
    for node in both:
        send(node, start(node), say("Hi."))
        system = model.requests[-1]["messages"][0]["content"]
        assert all(f"- Fact {number}." in system for number in range(10))
        assert not (node.home / "MEMORY.md").exists()


def test_all_nodes_have_one_registry_of_skills_with_its_versions(nodes, model):
    first, second = (nodes.start(*model.flags) for _ in range(2))

    def change(node, **arguments):
        send(node, start(node), call("skill_manage", name="greet", **arguments))
        return str(max(proposal["id"] for proposal in command("proposals", "list")))

    def greetings():
        return [execute(node, GREET).json()["output"] for node in [first, second]]

    write_skill(Path("folder"))
    command("skills", "import", "folder")
    assert greetings() == ["one\n"] * 2

    patch = {"action": "patch", "file_path": "scripts/main.py", "old_string": "one"}
    rivals = [change(first, new_string="two", **patch), change(second, new_string="2", **patch)]
    command("proposals", "approve", rivals[0])
    assert "has changed since" in toolcell("proposals", "approve", rivals[1]).stderr
    assert greetings() == ["two\n"] * 2 and command("skills", "show", "greet")["version"] == 2

    command("skills", "rollback", "greet")
    assert greetings() == ["one\n"] * 2
    assert command("skills", "export", "copy")["files"] == 2
    assert command("skills", "import", "copy") == {"proposals": []}


def test_a_job_fires_once_however_many_nodes_run(nodes, bank):
    add("tick", PAY + "pay('tick')", "--repeat=3", schedule="every 1s")
    assert not command("jobs", "show", "TICK")["scheduler_alive"]
    for _ in range(3):
        nodes.start(config=BANK)
    assert command("jobs", "show", "tick")["scheduler_alive"]
    done = wait_for("tick", "ok", 3)
    assert paid() == ["tick"] * 3 and len({run["run_id"] for run in done}) == 3


def test_the_run_of_a_job_is_taken_over_from_a_stopped_node(nodes, home):
    (home / "config.toml").write_text(TOOLS)
    add("slow", PAY_WAIT_PAY, "--repeat=1", schedule="every 1s")
    first = nodes.start(config=TOOLS, lease="3s")
    eventually(Path("waiting").exists)
    with stopped(first):
        second = nodes.start(config=TOOLS)
        Path("go").touch()
        wait_for("slow", "ok")
    kill(second)
    add("later", PAY + "pay('later')", "--repeat=1", schedule="every 1s")
    wait_for("later", "ok")
    assert paid() == ["before", "after", "later"] and len(runs("slow", "ok")) == 1


def test_a_peer_reads_its_task_through_any_node(nodes, model):
    first, second = (Peer(nodes.start(*model.flags, "--a2a")) for _ in range(2))
    task = first.start(steps(script("print(6 * 7)")))
    assert answers(second.wait(task, "COMPLETED")) == ["42\n"]
    waiting = first.start(steps(HANG), contextId=task["contextId"])
    eventually(lambda: model.in_flight)
    second.call("CancelTask", id=waiting["id"])
    eventually(lambda: not model.in_flight)


def test_bots_are_run_by_the_nodes_that_have_their_folders(nodes, team, home):
    team.add("asker", relay("helper"))
    team.add("helper", lambda text, results: say("Helped."))
    *with_folders, without = (nodes.start() for _ in range(3))
    for node in with_folders:
        shutil.copytree(home / "profiles", node.home / "profiles")
    listed = without.get("/v1/bots", headers=OWNER).json()["bots"]
    assert all("lacks its folder" in bot["problem"] for bot in listed)

    message = {"text": "Help"}
    succeeds(lambda: with_folders[0].post("/v1/bots/asker/messages", json=message, headers=OWNER))
    assert "Helped." in eventually(lambda: heard("asker", without))[0][1]
    assert len(heard("helper", with_folders[1])) == len(team.requests("helper")) == 1


def test_a_second_gateway_takes_the_chats_over_from_a_stopped_one(database, gateway_on):
    gateway = gateway_on(Webhook).start("--lease=3s")
    chat, first = gateway.direct("ada"), gateway.process
    try:
        chat.ask(steps(say("One.")), "One")
        gateway.launch()
        gateway.wait(lambda: "takes over when it ends" in gateway.log(), "the second gateway")
        first.send_signal(signal.SIGSTOP)
        # The stopped one still has the webhook's port.
        gateway.wait(lambda: "in use" in gateway.log(), "the second gateway's first try")
        first.send_signal(signal.SIGCONT)
        assert first.wait(60) != 0 and "the gateway's lease" in gateway.log()
        gateway.wait(lambda: gateway.log().count("connected as") == 2, "the takeover")
        chat.ask(steps(say("Two.")), "Two")
        assert collections.Counter(chat.texts()) == {"One.": 1, "Two.": 1}
    finally:
        first.kill()


def test_a_home_is_imported_with_its_sessions_memory_skills_and_index(nodes, serve, model, home):
    (home / "MEMORY.md").write_text("- The door is green.\n")
    write_skill(home)
    alone = serve(*model.flags, "--database=")
    path = start(alone)
    send(alone, path, say("A walrus."))
    execute(alone, "n = 7", session="s")
    stats = command("conversations", "stats", "--database=")
    alone.process.terminate()
    alone.process.wait()
    command("database", "import")

    node = nodes.start(*model.flags)
    assert command("conversations", "stats") == stats
    assert execute(node, f"{GREET}\nprint(n)", session="s").json()["output"] == "one\n7\n"
    assert path.endswith(command("conversations", "search", "walr*")[0]["conversation"])
    assert send(node, path, say("Again.")).json()["answer"] == "Again."
    send(node, start(node), say("Hi."))
    assert "The door is green." in model.requests[-1]["messages"][0]["content"]
