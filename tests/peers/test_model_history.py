"""What a provider gets back of a conversation, after compression, a resume or a fallback."""

import hashlib
import itertools
import json
import shutil
import subprocess

import pytest
from conftest import HERE
from model_stand_in import ENDPOINTS, StandIn, Turn, chat_call, chat_stream, error, script

QUESTION = "What is the number?"


def without_breakpoints(value):
    return json.loads(
        json.dumps(value),
        object_hook=lambda fields: {k: v for k, v in fields.items() if k != "cache_control"},
    )


def signature(body, messages):
    """Signs what Claude binds its thinking to: the system prompt, the tools and earlier messages."""
    prefix = without_breakpoints([body["system"], body.get("tools"), messages])
    return hashlib.sha256(json.dumps(prefix).encode()).hexdigest()


def thoughts(body):
    return [
        (number, block["signature"])
        for number, message in enumerate(body["messages"])
        for block in message["content"]
        if block["type"] == "thinking"
    ]


def test_signed_thinking_goes_back_only_after_the_prefix_that_it_was_signed_for():
    flocks = [f"print({number}, 'sheep ' * 900)" for number in range(5)]
    codes = iter([*flocks, None, "print(1)", None, None])

    def claude(body):
        for number, signed in thoughts(body):
            assert signed == signature(body, body["messages"][:number])
        if "tools" not in body:
            return Turn("A summary.")
        code, signed = next(codes), signature(body, body["messages"])
        return script(code, signed) if code else Turn("Done.", signature=signed)

    with StandIn(claude) as model:
        outcome = model.ask("messages", "--context-tokens=6000")
        assert "compressed" in outcome["stderr"] and outcome["answer"] == "Done."
        assert [len(thoughts(body)) for body in model.bodies[:3]] == [0, 1, 2]
        assert model.ask("messages", "--resume=last", "--timeout=10s")["answer"] == "Done."
        assert [len(thoughts(body)) for body in model.bodies[-2:]] == [0, 1]
        assert model.ask("messages", "--resume=last", "--timeout=10s")["answer"] == "Done."
        assert len(thoughts(model.bodies[-1])) == 2


@pytest.mark.parametrize("endpoint", ["messages", "responses"])
def test_reasoning_that_is_refused_is_left_out_from_then_on(endpoint):
    refusal = error(400, "The content could not be verified.")
    with StandIn(script("1", "old-one"), refusal, script("2", "new-one"), Turn("Done.")) as model:
        assert model.ask(endpoint)["answer"] == "Done."
    sent = [[word in json.dumps(body) for word in ("old-one", "new-one")] for body in model.bodies]
    assert sent[1:] == [[True, False], [False, False], [False, True]]
    assert "call_1_0" in json.dumps(model.bodies[-1])
    assert "fc_call_1_0" not in json.dumps(model.bodies[-1])


SIGNED = {"google": {"thought_signature": "c2ln"}}
TEXT = {"type": "reasoning.text", "index": 0}
ENCRYPTED = {"type": "reasoning.encrypted", "index": 0, "data": "ZW5j"}
EXTENSIONS = ["reasoning_content", "reasoning_details", "extra_content"]


def test_chat_reasoning_goes_back_whole_also_after_a_resume_with_other_tools():
    call = chat_call("functions.execute_code:0", "1", extra_content=SIGNED)
    deltas = [
        {"reasoning_content": "Let me ", "reasoning_details": [TEXT | {"text": "Let me "}]},
        {"reasoning_content": "see.", "reasoning_details": [TEXT | {"text": "see."}]},
        {"reasoning_content": None, "reasoning_details": [TEXT | {"signature": "s"}, ENCRYPTED]},
        {"tool_calls": [call], "channel": "commentary"},
    ]
    with StandIn(chat_stream(deltas, "tool_calls"), Turn("Done."), extensions=EXTENSIONS) as model:
        model.ask("openai")
        model.ask("openai", "--resume=last", "--timeout=10s")
    for body in model.bodies[1:]:
        assert body["messages"][2] == {
            "role": "assistant",
            "content": None,
            "reasoning_content": "Let me see.",
            "reasoning_details": [TEXT | {"text": "Let me see.", "signature": "s"}, ENCRYPTED],
            "tool_calls": [call],
        }


@pytest.mark.parametrize(("first", "second"), list(itertools.product(ENDPOINTS, repeat=2)))
def test_another_model_gets_the_calls_and_none_of_the_reasoning(first, second):
    turn = Turn("I will look.", script("print(42)").calls, "private")
    if first == "chat/completions":
        call = chat_call("functions.execute_code:0", "print(42)")
        deltas = [{"reasoning_content": "private", "content": turn.text, "tool_calls": [call]}]
        turn = chat_stream(deltas, "tool_calls")
    with StandIn(turn, Turn("Done.")) as model:
        model.ask(first, "--max-turns=1")
        model.ask(second, "--resume=last", model="other")
    history = json.dumps(model.bodies[-1].get("messages") or model.bodies[-1]["input"])
    assert "I will look." in history and model.results == ["42\n"]
    assert "private" not in history and "functions." not in history


@pytest.mark.parametrize(
    ("needed", "message"),
    [
        ("reasoning_content", "The `reasoning_content` in the thinking mode must be passed back."),
        ("skip_thought_signature_validator", "Function call is missing a thought_signature."),
    ],
)
def test_a_fallback_that_insists_on_reasoning_gets_a_placeholder(needed, message, home):
    def insisting(body):
        return Turn("Done.") if needed in json.dumps(body["messages"]) else error(400, message)

    first = StandIn(script("1", "signed"), error(402, "Pay first."))
    with first, StandIn(insisting, extensions=EXTENSIONS) as second:
        (home / "config.toml").write_text(f"[[fallback]]\nmodel = 'b'\nbase_url = '{second.url}'")
        assert first.ask("messages")["answer"] == "Done."


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_a_conversation_that_a_release_stored_goes_on_in_every_protocol(endpoint, home):
    (home / "state").mkdir(mode=0o700)
    shutil.copy(HERE.parent / "released/0.1.0/stored/home/state/agent.db", home / "state")
    with StandIn(script("print(5)"), Turn("Five cents.")) as model:
        assert model.ask(endpoint, "--resume=last")["answer"] == "Five cents."
    assert (len(model.results), model.results[2], model.results[4]) == (5, "42\n", "5\n")
    assert "The plumber is paid." in json.dumps(model.bodies[-1])


def dropping_server(fingerprint):
    """Answers as Ollama does with a window of 4,096 tokens, of which each digit takes one."""

    def count(value):
        text = json.dumps(value)
        return len(text) // 4 + sum(map(str.isdigit, text)) * 3 // 4

    def answer(body):
        system, *rest = body["messages"]
        while len(rest) > 1 and count([body.get("tools"), system, rest]) > 4096:
            rest.pop(0)
        tokens = min(4096, count([body.get("tools"), system, rest]))
        fields = {"usage": {"prompt_tokens": tokens}, "system_fingerprint": fingerprint}
        if QUESTION not in json.dumps(rest):
            delta = {"content": "What was the question?"}
        elif rest[-1]["role"] == "tool":
            delta = {"content": rest[-1]["content"].split()[-1]}
        else:
            delta = {"tool_calls": [chat_call("a", "print(*range(10_000, 18_000))")]}
        return chat_stream([delta], "stop", **fields)

    return answer


@pytest.mark.parametrize("tells_its_window", [True, False])
def test_a_long_output_does_not_push_the_question_out(tells_its_window):
    running = {"/api/ps": {"models": [{"name": "m:latest", "context_length": 4096}]}}
    answer = dropping_server("fp_ollama" if tells_its_window else None)
    with StandIn(answer, pages=running if tells_its_window else {}) as model:
        assert model.ask("openai")["answer"] == "17999"
        assert "do not fit your context window" in model.results[0]
        outcome = model.ask("openai", prompt="word " * 8000)
    assert outcome["ending"] == "failed" and "larger" in outcome["error"]


def test_a_history_far_over_a_window_of_unknown_size_is_summarised_in_parts_that_fit():
    def small(body):
        if len(json.dumps(body)) > 12_000:
            return error(400, "Please reduce the length of the messages.")
        return Turn("Fits." if "tools" in body else "A summary.")

    with StandIn(*[Turn("Lorem ipsum. " * 300, [("none", {"n": n})]) for n in range(10)]) as model:
        model.ask("openai", "--max-turns=10")
    with StandIn(small) as model:
        assert model.ask("openai", "--resume=last")["answer"] == "Fits."
    assert QUESTION in json.dumps(model.bodies[-1])


def test_a_local_conversation_does_not_go_to_the_default_model(monkeypatch):
    def resume():
        command = ["toolcell", "agent", "--resume=last", "And then?"]
        return subprocess.run(command, capture_output=True, text=True)

    with StandIn(Turn("Done.")) as model:
        monkeypatch.setenv("ANTHROPIC_API_KEY", "stand-in-key")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
        model.ask("openai", model="qwen3")
        refused = resume()
        assert refused.returncode == 2 and '"qwen3"' in refused.stderr
        assert len(model.bodies) == 1
        model.ask("messages", model="claude-sonnet-4-5")
        assert resume().returncode == 0
