"""The tool with which a script asks a model."""

import collections
import json
import subprocess
import threading

from conftest import command, eventually
from scripted_model import script, steps

MAP = """
import asyncio, collections
from host_tools import ask_model
schema = {"enum": ["even", "odd"]}
labels = await asyncio.gather(*(ask_model.aio(str(n), schema) for n in range(%d)))
print(dict(collections.Counter(labels)))
"""


def parity(messages):
    return ["even", "odd"][int(messages[1]["content"].split()[0]) % 2]


def flags(model, code, *more):
    return ["run", "-c", code, "--tools", "ask_model", *model.flags, *more]


def attempt(model, call, *more):
    code = f"from host_tools import *\ntry: print({call})\nexcept ToolError as error: print(error)"
    return command(*flags(model, code, *more))["output"]


def test_one_script_maps_a_model_over_a_thousand_documents(model):
    model.answer = parity
    outcome = command("agent", steps(script(MAP % 1000)), "--tools", "ask_model", *model.flags)
    assert outcome["answer"] == "{'even': 500, 'odd': 500}\n"
    assert outcome["usage"]["input_tokens"] == 100 * 1002
    assert outcome["side_effects"] == []
    assert model.most_in_flight <= 16
    assert len(json.dumps(model.requests[-1]["messages"])) < 2000


def test_it_is_off_unless_granted_by_name(model):
    code = "import host_tools; host_tools.ask_model('Greet')"
    assert command("run", "-c", code, *model.flags, code=1)["status"] == "error"
    command("agent", steps(script(code)), *model.flags)
    assert "Greet" not in model.prompts()


def test_a_tool_of_the_users_with_that_name_needs_no_model(home):
    (home / "config.toml").write_text("[tool.ask_model]\ncommand = ['echo', 'mine']\n")
    code = "import host_tools; print(host_tools.ask_model())"
    assert "mine" in command("run", "-c", code, "--tools", "ask_model")["output"]


def test_listing_the_tool_needs_no_model():
    listed = subprocess.check_output(["toolcell", "tools", "--tools=ask_model"], text=True)
    assert "ask_model" in listed


def test_each_job_of_a_batch_can_ask(model):
    code = "import host_tools; print(host_tools.ask_model('job %d'))"
    jobs = "".join(json.dumps({"id": n, "code": code % n}) + "\n" for n in range(3))
    words = ["toolcell", "batch", "-", "--tools=ask_model", *model.flags]
    lines = subprocess.check_output(words, input=jobs, text=True).splitlines()
    assert sorted(json.loads(line)["output"] for line in lines) == [f"JOB {n}\n" for n in range(3)]


def test_a_reply_that_does_not_fit_is_sent_back_once(model):
    model.answer = lambda messages: '```json\n{"n": 3}\n```' if len(messages) > 2 else "Three."
    assert attempt(model, "ask_model('Count', {'required': ['n']})") == "{'n': 3}\n"
    assert "does not fit the schema" in attempt(model, "ask_model('Count', {'type': 'array'})")
    assert len(model.requests) == 4


def test_bad_input_costs_no_request(model):
    assert "prompt must have" in attempt(model, "ask_model('x' * 2**21)")
    assert "schema cannot be used" in attempt(model, "ask_model('x', {'$ref': '#'})")
    assert "denie" in attempt(model, "ask_model('x')", "--deny", "ask_model")
    assert model.requests == []


def test_a_secret_does_not_reach_the_model(model):
    call = "ask_model(__import__('os').environ['PIN'])"
    attempt(model, call, "--secret", "PIN=plum-7731-kiwi")
    assert "plum-7731" not in json.dumps(model.requests) and len(model.requests) == 1


def test_the_token_limit_holds_for_calls_at_once(model):
    model.answer = parity
    result = command(*flags(model, MAP % 200, "--max-tokens-total", "500"), code=1)
    assert "max_tokens_total is 500" in json.dumps(result)
    assert 5 <= len(model.requests) <= 12


def test_after_a_kill_only_the_unanswered_questions_are_asked_again(model):
    released = threading.Event()
    # Gathered calls can reach the model in any order, so the first 30 to arrive are answered.
    answers_left = threading.Semaphore(30)
    held = set()

    def answer(messages):
        if not released.is_set() and not answers_left.acquire(blocking=False):
            held.add(int(messages[1]["content"].split()[0]))
            released.wait()
        return parity(messages)

    model.answer = answer
    words = flags(model, MAP % 50, "--max-concurrency", "4")
    host = subprocess.Popen(["toolcell", *words])

    def answered():
        calls = command("runs", "show", "last")["calls"]
        return sum(call["state"] == "succeeded" for call in calls)

    eventually(lambda: len(model.requests) == 34 and len(held) == 4 and answered() == 30)
    host.kill()
    host.wait()
    released.set()
    assert command("runs", "resume", "last")["output"] == "{'even': 25, 'odd': 25}\n"
    asked = collections.Counter(int(prompt.split()[0]) for prompt in model.prompts())
    assert {number for number, count in asked.items() if count > 1} == held
