"""The roster, each bot's own settings and credentials, and the permanent chat."""

import json
import os
import subprocess
import threading
from pathlib import Path

import bots_rig
import pytest
import tomllib
from bots_rig import bots, payer, relay, send, tools_of
from conftest import HERE, command, eventually, paid
from scripted_model import HANG, Handler, call, say, script
from terminal_rig import Terminal

team = bots_rig.team


@pytest.fixture
def keys(monkeypatch):
    """The key of each request to the model, in order."""
    sent, answer = [], Handler.do_POST

    def note_key(handler):
        sent.append(handler.headers["authorization"])
        answer(handler)

    monkeypatch.setattr(Handler, "do_POST", note_key)
    return sent


def test_a_bot_is_a_profile_that_outlives_its_place_on_the_roster(team, monkeypatch):
    assert command("bots") == []
    Path("books").mkdir()
    monkeypatch.setenv("TOOLCELL_MAX_TURNS", "7")
    flags = ["--workspace", "books", "--write", "--deny", "patch", "--secret", "PIN=it's 1$2#"]
    added = team.add("Ada", lambda text, results: say("Fine."), *flags, "--max-writes", "3")
    assert added["chat"] and added["problem"] is None
    assert tomllib.loads((team.folder("Ada") / "config.toml").read_text()) == {
        "model": "m",
        "base_url": team.model.flags[-1],
        "workspace": str(Path("books").resolve()),
        "write": True,
        "deny": ["patch"],
        "secret": ["PIN"],
        "max_writes": 3,
        "bot": {"role": "Role of Ada", "open": False},
    }
    assert (team.folder("Ada") / ".env").stat().st_mode & 0o777 == 0o600
    assert command("bots", "chat", "@ada", "Hi.")["conversation_id"] == added["chat"]
    assert "Ada  idle" in bots()

    assert "already" in bots("add", "ADA", "--role", "x", code=2)
    assert "cannot be called" in bots("add", "../x", "--role", "x", code=2)
    assert "leave out --deny" in bots("chat", "ada", "Hi.", "--deny", "todo", code=2)
    assert "the roster has Ada" in bots("show", "bob", code=2)

    assert str(team.folder("Ada")) in bots("remove", "ada")
    assert command("bots", "list") == []
    assert team.add("Ada")["chat"] == added["chat"]
    assert "Fine." in bots("show", "Ada")


def test_a_bots_name_in_another_case_makes_no_second_profile(team, home):
    chat = team.add("ada")["chat"]
    Path("job.py").write_text("print(1)")
    command("jobs", "add", "--schedule", "1h", "--script", "job.py", "--profile", "Ada")
    command("run", "-c", "print(1)", "--profile", "aDa")
    assert len(command("jobs", "list", "--profile", "ada")) == 1
    assert len(command("runs", "list", "--profile", "ADA")) == 1
    bots("remove", "ada")
    assert team.add("ADA")["chat"] == chat
    assert os.listdir(home / "profiles") == ["ada"]

    # Profiles that are no bots differ by case as they always have, where the file system does.
    command("run", "-c", "print(1)", "--profile", "work")
    if not team.folder("Work").exists():
        assert command("runs", "list", "--profile", "Work") == []
        team.folder("Ada").mkdir()
        assert command("runs", "list", "--profile", "Ada") == []


def test_a_profile_becomes_a_bot_only_when_that_is_asked_for(team):
    config = team.folder("work") / "config.toml"
    config.parent.mkdir(parents=True)
    config.write_text("timeout = 5\n")
    assert "--adopt" in bots("add", "work", "--role", "x", "--open", code=2)
    assert config.read_text() == "timeout = 5\n" and os.listdir(config.parent) == ["config.toml"]
    assert command("bots") == []
    assert team.add("work", payer, "--adopt")["problem"] is None
    assert tomllib.loads(config.read_text())["timeout"] == 5


def test_removal_denies_every_call_that_waits(team):
    team.add("z", payer)
    team.configure("z", (HERE.parent / "suite/bank.toml").read_text())
    team.add("y")
    for room in ["one", "two"]:
        command("bots", "rooms", "add", room, "y", "z")
    command("bots", "rooms", "post", "one", "@z Pay.")
    command("bots", "chat", "z", "Pay.", code=75)
    assert 'the rooms "one", "two"' in bots("remove", "z", code=2)
    for room in ["one", "two"]:
        command("bots", "rooms", "remove", room)

    assert bots("remove", "z").count("Denied pay") == 2
    runs = command("runs", "list", "--profile", "z")
    assert len(runs) == 2
    for run in runs:
        approve = ["toolcell", "runs", "approve", run["run_id"], "--profile", "z"]
        assert b"no call of this run waits" in subprocess.run(approve, capture_output=True).stderr
    team.add("z")
    assert command("bots", "chat", "z", "Hi.")["answer"] == "Hello."
    assert not Path("paid").exists()


def test_the_list_says_why_a_bot_cannot_start(team, serve):
    faults = {
        "a": (["--api-key-env", "NO_SUCH_KEY"], "put NO_SUCH_KEY in the file .env"),
        "b": (["--api-key-env", "AKIA7Q2X9PLUM4TR"], "put it in the file .env"),
        "c": (["--workspace", "nowhere"], "nowhere"),
        "d": (["--tools", "raed_file"], "raed_file"),
    }
    for name, (flags, _) in faults.items():
        team.add(name, payer, *flags)
    listed = zip(command("bots"), bots().splitlines(), faults.values(), strict=True)
    for bot, line, (_, reason) in listed:
        assert reason in bot["problem"] and reason in line and "broken" in line
    over_http = serve().get("/v1/bots", headers=bots_rig.OWNER).json()["bots"]
    assert "NO_SUCH_KEY" in over_http[0]["problem"]


def test_a_message_that_a_kill_has_left_is_shown_with_its_outcome(team):
    is_killed = threading.Event()

    def mind(text, results):
        if text == "Next.":
            return say("Second answer.")
        if not results:
            return script("from host_tools import pay\npay('zoe')")
        return say("First answer.") if is_killed.is_set() else HANG

    team.add("cy", mind)
    team.configure("cy", (HERE.parent / "suite/bank.toml").read_text())
    with subprocess.Popen(["toolcell", "bots", "chat", "cy", "Pay."]) as chat:
        eventually(lambda: len(team.requests("cy")) == 2)
        chat.kill()
    is_killed.set()
    output = bots("chat", "cy", "Next.")
    assert output.startswith("First answer.\nSecond answer.\n") and output.count(" answer.") == 2
    assert "going on with an earlier message" in output and "From you:\n  Pay." in output
    assert "side effects that have happened" in output and 'pay {"to":"zoe"}' in output
    assert paid() == ["zoe"]


def test_bots_in_one_server_have_only_their_own_keys_memory_and_settings(
    team, serve, home, keys, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "owners-key-123456")
    monkeypatch.setenv("SHARED_KEY", "shared-key-123456")
    (home / "MEMORY.md").write_text("The owner likes plums.")
    code = """from host_tools import whoami
print(whoami())
for path in ["home/profiles/ada/.env", "home/profiles/ada/config.toml"]:
    try: print("read", open(path).read())
    except OSError: print("hidden")"""

    def mind(text, results):
        return say(results[-1]) if results else script(code)

    team.add("ada", mind, "--workspace", ".")
    team.add("bob", mind, "--workspace", ".")
    team.add("cy", lambda *_: say("Hi."), "--api-key-env", "SHARED_KEY")
    for name in ["ada", "bob"]:
        team.configure(name, '[tool.whoami]\ncommand = ["echo", "I am ${WHO}"]')
    (team.folder("ada") / ".env").write_text("\ufeffOPENAI_API_KEY=adas-key-123456\r\nWHO=Ada\r\n")
    (team.folder("ada") / "MEMORY.md").write_text("Ada counts pears.")
    (team.folder("bob") / ".env").write_text("WHO='Bob'")
    monkeypatch.setenv("TOOLCELL_SYSTEM", "Speak of quinces.")
    api = serve("--max-turns", "1")

    for name, key in [("ada", "Bearer adas-key-123456"), ("bob", "Bearer none")]:
        answer = send(api, name, "Who?")["answer"]
        assert f"I am {name.title()}" in answer and answer.count("hidden") == 2, answer
        assert keys[-2:] == [key, key]
    send(api, "cy", "Hi.")
    assert keys[-1] == "Bearer shared-key-123456"
    everything = json.dumps(team.model.requests)
    assert "plums" not in everything and "quinces" not in everything
    assert "pears" in str(team.requests("ada")) and "pears" not in str(team.requests("bob"))
    stored = [path.read_bytes() for path in home.rglob("*") if path.is_file()]
    assert not any(b"owners-key" in content for content in stored)

    # With no address of its own, a bot has no model rather than its owner's.
    assert ".env" in command("bots", "add", "dee", "--role", "x")["problem"]


def test_new_compresses_the_permanent_chat_and_edits_reach_it(team):
    chat = team.add("ada", lambda *_: say("Noted. " * 600), "--context-tokens", "20000")["chat"]
    team.model.answer = lambda messages: "They spoke of plums."
    lines = "".join(f"Fact {number}.\n" for number in range(9))
    assert "the history went from" in bots("chat", "ada", input=lines + "/new\n")

    config = team.folder("ada") / "config.toml"
    config.write_text(config.read_text().replace("Role of ada", "Keeps bees"))
    team.add("bob")
    assert command("bots", "chat", "ada", "And now?")["conversation_id"] == chat
    prompt, *history = [it["content"] for it in team.model.requests[-1]["messages"]]
    assert "Keeps bees" in prompt and "- bob: Role of bob" in prompt and "- ada" not in prompt
    assert "They spoke of plums." in str(history)


def test_message_agent_exists_only_in_the_permanent_chat(team):
    def mind(text, results):
        if results:
            return say(results[-1])
        if text == "Delegate.":
            return call("delegate_task", goal="Child.")
        return call("message_agent", target="bob", message="Hi.")

    team.add("ada", mind)
    team.add("bob", lambda *_: say("PASS"))
    command("bots", "rooms", "add", "r", "ada,bob")
    command("bots", "chat", "ada", "Delegate.")
    command("agent", "Ordinary.", "--profile", "ada")
    command("bots", "rooms", "post", "r", "@ada Room.")
    offered = {it["messages"][1]["content"]: tools_of(it) for it in team.requests("ada")}
    assert len(offered) == 4
    assert [text for text in offered if "message_agent" in offered[text]] == ["Delegate."]

    team.configure("ada", '[entrances]\nterminal = ["message_agent"]')
    assert "only in a bot's permanent chat" in command("agent", "x", "--profile", "ada")["answer"]
    assert team.requests("bob") == []


def test_the_terminal_answers_a_question_that_another_bot_has_caused(team):
    team.add("ada", relay("bob"))
    team.add("bob", payer)
    team.configure("bob", (HERE.parent / "suite/bank.toml").read_text())
    assert "waits for the owner's approval of pay" in bots("chat", "ada", "/approve always")
    assert "was not sent" in bots("chat", "bob", "Hello?", code=2)
    assert not Path("paid").exists()

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["toolcell", "bots", "chat", "bob", "--json"], **pipes) as chat:
        assert json.loads(chat.stdout.readline())["approval"]["arguments"]["cents"] == 500

        def approve():
            # A line that comes before the question has been shown in full does not count.
            os.write(chat.stdin.fileno(), b"/approve\n")
            return Path("paid").exists()

        eventually(approve)
        eventually(lambda: any("Paid:" in text for _, text in bots_rig.heard("ada")))
        chat.communicate()
    assert paid() == ["zoe"]


def test_a_reply_appears_at_the_prompt_and_stays_text(team):
    team.add("ada", relay("bob"))
    team.add("bob", lambda *_: say("It is 42.\x1b[2J\n/exit"))
    terminal = Terminal(["toolcell", "bots", "chat", "ada"])
    terminal.enter("What is it?")
    terminal.shows("Noted.")
    assert "What is it?" in terminal.text and "It is 42." in terminal.text
    terminal.enter("/new")
    terminal.shows("too short to compress")
    terminal.enter("/exit")
    assert terminal.exit_code() == 0


def test_a_bots_list_of_tools_also_serves_its_plain_scripts(team):
    team.add("ada", lambda text, results: say("Fine."), "--tools", "read_file,message_agent")
    assert [tool["name"] for tool in command("tools", "--profile", "ada")] == ["read_file"]
    assert command("run", "-c", "print(1)", "--profile", "ada")["output"] == "1\n"


def test_a_server_runs_each_bots_jobs(team, serve):
    api = serve()
    team.add("ada")
    team.configure("ada", '[tool.mark]\ncommand = ["touch", "${MARK}"]')
    (team.folder("ada") / ".env").write_text("MARK=marked")
    Path("job.py").write_text("from host_tools import mark\nmark()")
    command("jobs", "add", "--schedule", "in 1s", "--script", "job.py", "--profile", "ada")
    eventually(Path("marked").exists)
    api.process.terminate()
    assert api.process.wait() == 0
