"""Child agents, started by a model or by a script."""

import json
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import command, eventually, paid
from scripted_model import BREAK_OFF, HANG, call, say, script, steps

WRITE = ["--workspace", "work", "--write"]


@pytest.fixture(autouse=True)
def workspace():
    Path("work").mkdir()


def delegate(*goals):
    return call("delegate_task", tasks=[{"goal": goal} for goal in goals])


def pay(to, cents=1, text=""):
    return script(f"import host_tools; host_tools.pay({to!r}, {cents})", text)


def write(name, text="new"):
    return script(f"open({name!r}, 'w').write({text!r})")


def ask(model, *all_steps, flags=(), code=0):
    return command("agent", steps(*all_steps), *model.flags, *flags, code=code)


def reports(outcome):
    return json.JSONDecoder().raw_decode(outcome["answer"])[0]["results"]


def script_flags(model, code):
    tools = ["--tools", "*,delegate_task"]
    return ["run", "-c", f"from host_tools import *\n{code}", *tools, *model.flags]


def start(*words):
    return subprocess.Popen(["toolcell", *words, "--json"], stdout=subprocess.PIPE, text=True)


def test_children_work_in_parallel_from_an_empty_history(model, home):
    (home / "MEMORY.md").write_text("- The vault is in Bern\n")
    model.delay = 0.3
    outcome = ask(model, delegate(*(steps(say(f"done {n}")) for n in range(3))))
    assert [report["summary"] for report in reports(outcome)] == ["done 0", "done 1", "done 2"]
    assert model.most_in_flight == 3
    assert outcome["usage"]["input_tokens"] == 500
    child = model.requests[1]
    assert "Bern" in json.dumps(model.requests[0]) and "Bern" not in json.dumps(child)
    assert [message["role"] for message in child["messages"]] == ["system", "user"]
    tools = {tool["function"]["name"] for tool in child["tools"]}
    assert tools == {"execute_code", "todo", "delegate_task"}
    assert len(command("conversations", "list")) == 1
    assert len(command("conversations", "show", "last")["children"]) == 3


def test_two_levels_finish_with_one_request_and_one_child_at_a_time(model):
    grandchild = steps(script("print('deep')"), delegate(steps(say("too deep"))))
    flags = ["--max-concurrency", "1", "--max-children", "1"]
    outcome = ask(model, delegate(*[steps(delegate(grandchild, grandchild))] * 2), flags=flags)
    assert outcome["answer"].count("gather what you lack") == 4
    assert model.most_in_flight == 1
    assert steps(say("too deep")) not in model.prompts()


def test_a_server_with_one_slot_serves_a_script_with_grandchildren(model, serve):
    goal = steps(delegate(steps(script("print(6 * 7)"))))
    code = f"import host_tools; print(host_tools.delegate_task({goal!r})['results'][0]['summary'])"
    api = serve(*model.flags, "--tools=delegate_task", "--jobs=1", "--queue=0")
    assert '"summary":"42' in api.post("/v1/execute", json={"code": code}).json()["output"]


def test_a_child_cannot_reach_memory_or_earlier_conversations(model):
    child = steps(call("session_search", query="vault"))
    assert "no such tool" in reports(ask(model, delegate(child)))[0]["summary"]


def test_a_script_gets_the_tool_only_by_name(model):
    calling = script("import host_tools; print(host_tools.delegate_task('Greet'))")
    ask(model, calling)
    assert "Greet" not in model.prompts()
    assert "Hello." in ask(model, calling, flags=["--tools", "delegate_task"])["answer"]


def test_a_child_has_no_more_than_its_parent(model, bank):
    code = f"print(delegate_task({steps(pay('a'), write('a.txt'))!r})['results'][0]['ending'])"
    parent = script(f"from host_tools import *\n{code}", dry_run=True)
    outcome = ask(model, parent, flags=[*WRITE, "--tools", "*,delegate_task"])
    assert outcome["answer"].startswith("answered")
    assert not Path("paid").exists() and not Path("work/a.txt").exists()
    assert outcome["side_effects"] == []


def test_children_spend_the_parents_writes(model, bank):
    children = [steps(pay(f"{n}a"), pay(f"{n}b")) for n in range(3)]
    ask(model, delegate(*children), flags=["--max-writes", "4"])
    assert len(paid()) == 4


def test_the_token_limit_holds_for_the_whole_tree(model):
    busy = steps(*(script(f"print({n})") for n in range(20)))
    outcome = ask(model, delegate(*[busy] * 8), flags=["--max-tokens-total", "1000"], code=1)
    assert outcome["ending"] == "token_limit"
    # Each request takes 110 tokens, so the tenth is the one that passes the limit.
    assert len(model.requests) == 10
    assert outcome["usage"]["input_tokens"] == 1000


@pytest.mark.parametrize("limit", [["--child-timeout", "4s"], ["--timeout", "5s"]])
def test_a_child_that_hangs_is_reported_with_all_that_it_did(model, bank, limit):
    hanging = steps(pay("a", text="I found the invoice."), HANG)
    finished, hung = reports(ask(model, delegate(steps(say("All done.")), hanging), flags=limit))
    assert (finished["ending"], finished["summary"]) == ("answered", "All done.")
    assert (hung["ending"], hung["summary"]) == ("timeout", "I found the invoice.")
    assert 'pay {"to":"a"' in hung["side_effects"][0]
    assert command("conversations", "show", hung["conversation_id"])["state"] == "done"


def test_a_child_that_loops_lies_or_dies_is_reported(model, bank):
    looping = steps(*[script("print(1)", "Trying.")] * 9)
    lying = steps(*[call("launch_rocket")] * 9)
    dying = steps(pay("a", text="Paid a."), BREAK_OFF)
    all_reports = reports(ask(model, delegate(looping, lying, dying)))
    assert [it["ending"] for it in all_reports] == ["loop", "repeated_failure", "failed"]
    assert [it["summary"] for it in all_reports] == ["Trying.", "", "Paid a."]
    assert len(all_reports[2]["side_effects"]) == 1


def test_a_parent_and_a_child_that_feed_each_other_stop(model):
    outcome = ask(model, *[delegate(steps(say("Ask me again.")))] * 9, code=1)
    assert (outcome["ending"], outcome["turns"]) == ("loop", 4)


def test_long_reports_hide_no_child(model):
    children = [steps(script(f"print('{n}' * 30000)")) for n in range(4)]
    summaries = [report["summary"] for report in reports(ask(model, delegate(*children)))]
    assert [summary[0] for summary in summaries] == list("0123")
    assert all(summary.endswith("[cut, of 30001 bytes]") for summary in summaries)


def test_a_stop_reaches_every_child_and_their_work_is_told(model, bank):
    spinning = steps(script("import host_tools; host_tools.pay('b')\nwhile True: pass"))
    tree = delegate(steps(pay("a", text="Paid a."), HANG), steps(delegate(spinning)))
    agent = start("agent", steps(tree), *model.flags)
    eventually(lambda: Path("paid").exists() and len(paid()) == 2 and model.in_flight)
    agent.send_signal(signal.SIGINT)
    outcome = json.loads(agent.communicate()[0])
    assert (outcome["ending"], len(outcome["side_effects"])) == ("interrupted", 2)
    stored = command("conversations", "show", "last")
    assert [child["ending"] for child in stored["children"]] == ["interrupted"] * 2
    assert "Paid a." in stored["messages"][-1]["text"]
    assert {run["status"] for run in command("runs", "list")} == {"success", "interrupted"}


@pytest.mark.parametrize("backend", ["wasi", "local"])
def test_undoing_the_parent_takes_the_childrens_changes_back(model, bank, backend):
    Path("work/a.txt").write_text("old")
    children = [steps(write("a.txt"), pay("a")), steps(delegate(steps(write("b.txt"))))]
    tasks = [{"goal": goal} for goal in children]
    code = f"open('own.txt', 'w').close()\ndelegate_task(tasks={tasks!r})"
    run = command(*script_flags(model, code), *WRITE, "--backend", backend)
    assert sorted(path.name for path in Path("work").iterdir()) == ["a.txt", "b.txt", "own.txt"]
    command("runs", "undo", run["run_id"])
    assert [(path.name, path.read_text()) for path in Path("work").iterdir()] == [("a.txt", "old")]
    assert '"a"' in Path("refunded").read_text()


def test_after_a_kill_no_finished_child_is_paid_for_twice(model, bank):
    first, second = steps(pay("a"), say("one")), steps(pay("b"), say("two"))
    waiting = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)"
    third = steps(pay("c"), script(waiting), say("three"))
    code = (
        f"print(delegate_task({first!r})['results'][0]['summary'])\n"
        f"for it in delegate_task(tasks=[{{'goal': {second!r}}}, {{'goal': {third!r}}}])['results']:"
        " print(it['summary'])"
    )
    host = start(*script_flags(model, code), "--workspace", "work", "--max-children", "1")
    eventually(lambda: len(model.requests) == 6 and len(command("runs", "list")) >= 4)
    eventually(lambda: model.in_flight == 0 and command("runs", "list"))
    host.kill()
    host.wait()
    Path("work/go").touch()
    assert command("runs", "resume", "last")["output"] == "one\ntwo\nthree\n"
    assert paid() == ["a", "b", "c"]
    assert [model.prompts().count(goal) for goal in [first, second, third]] == [2, 2, 3]


def test_a_childs_question_stops_the_tree_until_it_is_answered(model, bank):
    tree = delegate(steps(pay("small"), pay("large", 500), say("Both paid.")))
    pending = ask(model, tree, code=75)
    assert pending["approval"]["arguments"]["to"] == "large"
    assert len(pending["side_effects"]) == 1
    command("runs", "approve", pending["approval"]["run_id"])
    outcome = command("agent", "--resume", "last", *model.flags)
    assert reports(outcome)[0]["summary"] == "Both paid."
    assert paid() == ["small", "large"]
    assert len(outcome["side_effects"]) == 2
    assert outcome["usage"]["input_tokens"] == 100 * len(model.requests) == 500


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({}, "either goal or tasks"),
        ({"tasks": [{"goal": " "}]}, "needs a goal"),
        ({"tasks": [{"goal": "x"}] * 101}, "100 tasks"),
    ],
)
def test_a_bad_call_starts_no_child(model, arguments, problem):
    assert problem in ask(model, call("delegate_task", **arguments))["answer"]
    assert len(model.requests) == 2
