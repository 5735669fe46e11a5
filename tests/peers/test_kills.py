"""A server is killed 100 times while its conversations, their children and their scripts work."""

import collections
import json
import os
import random
import time
from pathlib import Path

from conftest import eventually
from scripted_model import call, say, script, steps

KILLS = 100
SEED = int(os.environ.get("KILL_SEED", "1"))
# Each call leaves a file. `book` names it by the call's key, so that a repeat changes nothing.
TOOLS = """
[tool.pay]
command = ["sh", "-c", "read -r call; echo $call > calls/$$-$(date +%N)"]
input_schema = { type = "object" }
[tool.book]
command = ["sh", "-c", "read -r call; echo $call > calls/$TOOLCELL_IDEMPOTENCY_KEY"]
input_schema = { type = "object" }
[effects.book]
idempotent = true
"""
PARTS = ["first", "second", "left", "right", "direct"]


def job(name, tool):
    """Returns a prompt that calls `tool` once for each part, from every place that can call one."""

    def calling(*parts):
        calls = "".join(f"t.{tool}(to='{name} {part}')\n" for part in parts)
        return script(f"import host_tools as t\n{calls}open('{name} {parts[0]}', 'a').write('x')")

    children = [{"goal": steps(calling(part), say("Done."))} for part in ["left", "right"]]
    asking = f"import host_tools as t\nprint([t.ask_model(f'{name} {{n}}') for n in range(3)])"
    return steps(
        calling("first", "second"),
        call("delegate_task", tasks=children),
        call(tool, to=f"{name} direct"),
        script(asking),
        say(f"{name} is done."),
    )


def calls_made():
    texts = (path.read_text() for path in Path("calls").iterdir())
    return collections.Counter(json.loads(text)["to"] for text in texts if text.strip())


def messages_of_tree(client, conversation):
    stored = client.get(f"/v1/conversations/{conversation}").json()
    below = [messages_of_tree(client, child["id"]) for child in stored["children"]]
    return stored["messages"] + [message for messages in below for message in messages]


def test_no_message_is_lost_and_nothing_is_done_twice(home, model, serve):
    chance = random.Random(SEED)
    (home / "config.toml").write_text(TOOLS)
    for folder in ["calls", "work"]:
        Path(folder).mkdir()
    flags = [*model.flags, "--mode=both", "--tools=*,ask_model", "--workspace=work", "--write"]
    accepted = {}

    def progress():
        return len(model.requests) + len(list(Path("calls").iterdir()))

    def unfinished(client):
        listed = client.get("/v1/conversations", params={"limit": 200}).json()["conversations"]
        return [it for it in listed if it["state"] != "done"]

    for _ in range(KILLS):
        before = progress()
        client = serve(*flags)
        if len(unfinished(client)) < 2:
            name, tool = f"job{len(accepted)}", ["pay", "book"][len(accepted) % 2]
            conversation = client.post("/v1/conversations").json()["id"]
            message = {"text": job(name, tool), "wait": False}
            sent = client.post(f"/v1/conversations/{conversation}/messages", json=message)
            assert sent.status_code == 202, sent.text
            accepted[name] = (conversation, tool)
        wanted = before + chance.randrange(8)
        deadline = time.monotonic() + 2
        while progress() < wanted and time.monotonic() < deadline:
            time.sleep(0.001)
        time.sleep(chance.random() * 0.01)
        client.process.kill()
        client.process.wait()

    client = serve(*flags)
    eventually(lambda: not unfinished(client))
    made = calls_made()
    assert max(made.values()) == 1, made
    assert {path.read_text() for path in Path("work").iterdir()} == {"x"}
    in_doubt = 0
    for name, (conversation, tool) in accepted.items():
        messages = messages_of_tree(client, conversation)
        texts = [message["text"] for message in messages]
        assert texts.count(f"{name} is done.") == 1, texts
        assert sum(message["role"] == "user" for message in messages) == 3
        assert str([f"{name} {n}".upper() for n in range(3)]) + "\n" in texts
        doubts = [text for text in texts if "may or may not" in text]
        in_doubt += len(doubts)
        # A call that is not idempotent may be cut off. The model is then told, and it is not repeated.
        assert tool == "pay" or doubts == []
        for part in PARTS:
            is_told = any(f"{name} {part}" in text for text in doubts)
            is_after_doubt = part == "second" and any(f"{name} first" in text for text in doubts)
            assert made[f"{name} {part}"] or is_told or is_after_doubt, (name, part, texts)
    # Only a request that was in flight at a kill is sent again. A job needs 12.
    repeated = len(model.requests) - 12 * len(accepted)
    print(f"{len(accepted)} jobs, {in_doubt} calls in doubt, {repeated} requests sent again")
    assert len(accepted) >= 10 and repeated <= 2 * KILLS
