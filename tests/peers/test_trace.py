"""The agent's events: `conversations trace`, `stats`, `list` and `show`, and `--events`."""

import json
import os
import resource
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest
from conftest import command, eventually, output
from scripted_model import call, say, script, steps

MAP = """import asyncio, host_tools
await asyncio.gather(*(host_tools.ask_model.aio(str(n)) for n in range(%d)))"""
EVENTS = ["--events", "events.jsonl"]
PAY = script("import host_tools; host_tools.pay('a', 1)")


@pytest.fixture
def prices(home):
    (home / "config.toml").write_text("[prices.m]\ninput = 2\noutput = 10\n")


def toolcell(*words, code=0, **options):
    ran = subprocess.run(
        ["toolcell", *words], capture_output=True, text=True, stdin=subprocess.DEVNULL, **options
    )
    assert ran.returncode == code, ran.stdout + ran.stderr
    return ran


def text(*words):
    return toolcell("conversations", *words).stdout


def ask(model, *all_steps, flags=(), code=0):
    return command("agent", steps(*all_steps), *model.flags, *flags, code=code)


def start(model, *words):
    words = ["toolcell", "agent", *words, *model.flags]
    return subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)


def shape(node):
    return [node["kind"], *map(shape, node["children"])] if node["children"] else node["kind"]


def lines(path="events.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def assert_stats_match_the_trace():
    stats, trace = (command("conversations", action, "last") for action in ["stats", "trace"])
    for group in ["stages", "models"]:
        assert stats[group].keys() == trace[group].keys()
        for name, totals in trace[group].items():
            assert stats[group][name].pop("usage") == totals.pop("usage")
            assert stats[group][name] == pytest.approx(totals)
    assert stats["mean_seconds"] == pytest.approx(trace["tree"][0]["seconds"])


def test_a_trace_has_steps_calls_children_and_a_line_for_many_requests(model, prices):
    plan = call("todo", todos=[{"id": "1", "content": "Count", "status": "completed"}])
    children = call("delegate_task", goal=steps(script("1 / 0")))
    children["calls"].append(["todo", {}])
    outcome = ask(model, plan, children, script(MAP % 50), flags=["--tools", "*,ask_model"])

    trace = command("conversations", "trace", "last")
    child = ["task", "request", "call", "request"]
    calls = [["call", "step"], "request", ["call", child], "call", "request", ["call", "request"]]
    assert shape(trace["tree"][0]) == ["task", "request", *calls, "request"]
    requests = {stage: totals["requests"] for stage, totals in trace["stages"].items()}
    assert requests == {"answer": 4, "child": 2, "ask_model": 50}
    assert trace["total"]["usage"] == trace["tree"][0]["totals"]["usage"] == outcome["usage"]
    assert trace["total"]["cost"] == pytest.approx(56 * 0.0003)
    assert (trace["total"]["calls"], trace["stages"]["child"]["failed_calls"]) == (5, 1)
    assert trace["events"][0]["type"] == "TaskStarted"
    assert_stats_match_the_trace()

    shown = text("trace", "last")
    assert "50 requests to m for ask_model" in shown and "ZeroDivisionError" in shown
    assert len(text("trace", "last", "--all").splitlines()) == len(shown.splitlines()) + 49
    # The short ids that are shown lead to the run and to the child.
    run_id = shown.rsplit("in run ", 1)[1].split(",")[0]
    assert "ask_model.aio" in json.dumps(command("runs", "show", run_id))
    child_id = shown.split("─ child ")[1].split(",")[0]
    assert shape(command("conversations", "trace", child_id)["tree"][0]) == child
    assert "its trace" in toolcell("conversations", "stats", child_id, code=2).stderr


def test_a_run_outside_any_conversation_has_a_trace(model):
    code = f"{MAP % 2}\nhost_tools.delegate_task('Hello.')"
    run = command("run", "-c", code, "--tools", "ask_model,delegate_task", *model.flags)
    trace = command("conversations", "trace", run["run_id"][-8:])
    assert trace["id"] == run["run_id"]
    assert shape(trace["tree"][0]) == ["run", "request", "request", ["task", "request"]]
    stats = command("conversations", "stats")
    assert (stats["tasks"], stats["total"]["requests"], stats["mean_tokens"]) == (0, 3, None)
    assert "no such" in toolcell("conversations", "trace", "feedbeef", code=2).stderr


def test_a_cost_is_never_whole_if_a_model_had_no_price(model, prices):
    ask(model, say("One."))
    command("agent", "Two?", "--resume", "last", *model.flags[2:], "--model", "other")
    for action in ["trace", "stats"]:
        total = command("conversations", action, "last")["total"]
        assert (total["cost"], total["priced_cost"]) == (None, pytest.approx(0.0003))
        assert "over 0.000300" in text(action, "last")
        assert "other was used without a price" in text(action, "last")
    assert command("conversations", "stats")["mean_cost"] is None


def test_a_killed_task_has_no_end_and_is_counted_once_when_it_goes_on(model):
    model.delay = 0.5
    process = start(model, steps(call("no_such_tool"), say("Done.")))
    eventually(lambda: len(model.requests) == 2)
    process.kill()
    process.wait()
    assert "not ended" in text("trace", "last") and "suspended" in text("list")
    stats = command("conversations", "stats")
    assert (stats["unfinished"], stats["success_rate"]) == (1, None)

    model.delay = 0
    assert command("agent", "--resume", "last", *model.flags)["answer"] == "Done."
    [task] = command("conversations", "trace", "last")["tree"]
    assert (task["ending"], task["resumptions"]) == ("answered", 1)
    assert task["totals"]["usage"]["input_tokens"] == 200 and task["seconds"] >= 0.5
    assert_stats_match_the_trace()


def test_stats_compare_with_earlier_tasks_an_earlier_period_or_a_conversation(model, home):
    assert command("conversations", "stats")["success_rate"] is None
    first = ask(model, say("One."))["conversation_id"]
    ask(model, call("no_such_tool"), flags=["--max-turns", "1"], code=1)
    with sqlite3.connect(next(home.rglob("agent.db"))) as store:
        store.execute("UPDATE task_totals SET at = at - 10 * 86400e6")
    ask(model, call("no_such_tool"))

    everything = command("conversations", "stats")
    assert everything["endings"] == {"answered": 2, "turn_limit": 1}
    assert everything["baseline"] is None
    for words in [["last"], ["--since", "7d"]]:
        stats = command("conversations", "stats", *words)
        figures = [(it["success_rate"], it["mean_tokens"]) for it in [stats, stats["baseline"]]]
        assert figures == [(1, 220), (0.5, 110)]
        assert "+50.0 points" in text("stats", *words) and "+100%" in text("stats", *words)
    assert command("conversations", "stats", "--since", "2d")["baseline"]["tasks"] == 0
    assert command("conversations", "stats", "last", "--baseline", first)["baseline"]["tasks"] == 1


def test_list_and_show_say_what_a_conversation_waits_for(model, bank):
    plan = call("todo", todos=[{"id": "1", "content": "Pay them"}])
    all_steps = [plan, call("delegate_task", goal="Hello?"), script("1 / 0"), PAY]
    ask(model, *all_steps, flags=["--ask", "pay"], code=75)
    assert "pending_approval" in text("list")
    shown = text("show", "last")
    for part in [
        "assistant (100 tokens in, 10 out):",
        "tool (failed):",
        "Plan:\n  1 (pending): Pay them",
        "answered  Hello?",
        "waits for an approval:\n  ",
    ]:
        assert part in shown
    assert "approval asked" in text("trace", "last")


def test_what_a_model_wrote_cannot_pass_for_a_line_or_control_the_terminal(model):
    hostile = "x\nForged\r\x1b[2J\u202e"
    plan = call("todo", todos=[{"id": hostile, "content": hostile, "status": "completed"}])
    ask(model, call(hostile, hostile), plan, call("delegate_task", goal=hostile), say(hostile))
    for action in ["trace", "show"]:
        shown = text(action, "last")
        assert "Forged" in shown and "\nForged" not in shown
        assert "\x1b" not in shown and "\u202e" not in shown


def test_the_file_has_the_stored_events_and_is_private(model):
    ask(model, script("print(1)"), flags=EVENTS)
    assert lines() == command("conversations", "trace", "last")["events"]
    assert [event["type"] for event in lines() if event["type"] != "MemoryRetrieved"] == [
        *["TaskStarted", "ModelGenerated", "ToolInvoked", "ToolFinished"],
        *["ModelGenerated", "TaskCompleted"],
    ]
    assert Path("events.jsonl").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("is_pipe", [False, True])
def test_lines_from_several_processes_stay_whole(model, is_pipe):
    path = "pipe" if is_pipe else "events.jsonl"
    if is_pipe:
        os.mkfifo(path)
        reader = subprocess.Popen(["dd", "if=pipe", "of=events.jsonl", "bs=512", "status=none"])
        held_open = open(path, "w")
    wide = {"text": "", "calls": [["none", dict.fromkeys("abcdefghij", "x" * 1900)]] * 2}
    processes = [start(model, steps(wide), "--events", path) for _ in range(3)]
    assert [process.wait() for process in processes] == [0] * 3
    if is_pipe:
        held_open.close()
        reader.wait()
    assert [event["type"] for event in lines()].count("ToolInvoked") == 6


def test_a_torn_last_line_does_not_spoil_the_next(model):
    Path("events.jsonl").write_text('{"time":')
    ask(model, say("Hello."), flags=EVENTS)
    torn, first, *_ = Path("events.jsonl").read_text().splitlines()
    assert (torn, json.loads(first)["type"]) == ('{"time":', "TaskStarted")


def test_a_file_that_cannot_be_opened_is_refused_before_any_request(model):
    ran = toolcell("agent", "Hello.", *model.flags, "--events", "no/events.jsonl", code=2)
    assert "no/events.jsonl: No such file" in ran.stderr and model.requests == []


def test_a_file_that_fills_up_keeps_whole_lines_and_the_answer_still_comes(model):
    limit = 64 << 20
    with open("events.jsonl", "wb") as file:
        file.seek(limit - 50)
        file.write(b"\n")

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    ran = toolcell("agent", "Hello?", *model.flags, *EVENTS, preexec_fn=limit_files)
    assert "Hello." in ran.stdout and ran.stderr.count("cannot add events") == 1
    assert Path("events.jsonl").stat().st_size == limit - 49


@pytest.mark.timeout(60)
def test_a_pipe_that_nobody_reads_holds_nothing_up(model):
    os.mkfifo("events.jsonl")
    ran = toolcell("agent", "Hello?", *model.flags, *EVENTS)
    assert "Hello." in ran.stdout and ran.stderr.count("has not taken") == 1


FORGE = """import os
def append(): open('logs/events.jsonl', 'a').write('forged\\n')
def replace():
    open('other', 'w').write('forged\\n')
    os.replace('other', 'logs/events.jsonl')
def move():
    os.rename('logs', 'old')
    os.mkdir('logs')
    append()
for attempt in [append, replace, move]:
    try: attempt()
    except OSError: pass
open('allowed', 'w').close()"""


@pytest.mark.parametrize("backend", ["wasi", "local"])
def test_a_script_cannot_forge_the_file_in_its_workspace(model, backend):
    Path("work/logs").mkdir(parents=True)
    flags = ["--workspace", "work", "--write", "--events", "work/logs/events.jsonl"]
    flags += ["--backend", backend]
    ask(model, script(FORGE), flags=flags)
    assert Path("work/allowed").exists()
    output(FORGE, *flags)
    assert lines("work/logs/events.jsonl") == command("conversations", "trace", "last")["events"]


@pytest.mark.parametrize(
    "link, target, path",
    [
        (os.symlink, "../notes", "work/link"),
        (os.symlink, "..", "work/link/notes"),
        (os.link, "notes", "work/link"),
    ],
)
def test_a_link_that_a_script_could_have_left_is_not_followed(model, link, target, path):
    Path("work").mkdir()
    Path("notes").write_text("mine\n")
    link(target, "work/link")
    ran = toolcell("agent", "Hi", *model.flags, "--workspace", "work", "--events", path, code=2)
    assert "is a link in the workspace" in ran.stderr and Path("notes").read_text() == "mine\n"
