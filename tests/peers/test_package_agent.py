"""The package's `Agent`, sync and async, against a scripted model."""

import asyncio
import contextvars
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import aclosing, closing
from pathlib import Path

import pytest
from conftest import HERE, eventually
from scripted_model import HANG, TOKENS_IN, call, say, script, steps
from terminal_rig import PNG, PausingModel
from toolcell import Agent, BackendError, Cell, Event, Outcome, Tool, Usage

USER = contextvars.ContextVar("user", default="nobody")
PRICE = script("from host_tools import price; print(price('tea'))")
PAY = script("from host_tools import pay; print(pay(500))")
ASK_TO_PAY = [{"action": "ask", "tool": "pay"}]


def price(product: str) -> str:
    return f"350 for {USER.get()}"


@pytest.fixture
def payments():
    return []


@pytest.fixture
def pay(payments):
    def pay(cents: int) -> str:
        payments.append(cents)
        return "paid"

    return pay


@pytest.fixture
def agent_with(model):
    agents = []

    def make(*tools, **options):
        agents.append(Agent(tools, model="m", base_url=model.flags[-1], **options))
        return agents[-1]

    yield make
    for agent in agents:
        agent.cell.close()


def delegated(*child_steps):
    return call("delegate_task", goal=steps(*child_steps))


def last_ending(conversation):
    return conversation.show()["tasks"][-1]["outcome"]["ending"]


def test_an_outcome_is_what_the_command_prints(agent_with, model):
    prompt = steps(script("print(6 * 7)"))
    outcome = agent_with().ask(prompt)
    command = ["toolcell", "agent", "--json", *model.flags, prompt]
    printed = json.loads(subprocess.run(command, input=b"", capture_output=True).stdout)
    varying = {"conversation_id": None, "duration_seconds": None}
    assert outcome.to_dict() | varying == printed | varying
    assert (str(outcome), outcome.scripts, outcome.error) == ("42\n", 1, None)
    assert isinstance(outcome.usage, Usage) and outcome.usage.input_tokens == 2 * TOKENS_IN
    assert set(printed) <= set(Outcome.__annotations__)
    assert set(printed["usage"]) == set(Usage.__annotations__)


def test_a_conversation_keeps_its_messages_and_options(agent_with, model):
    agent = agent_with(price)
    with agent.start(system="Speak like a pirate.", max_turns=2) as conversation:
        assert conversation.messages == []
        assert conversation.ask(steps(PRICE)).answer == "350 for nobody\n"
    again = agent_with(price).resume(conversation.id[-8:])
    assert again.ask(steps(PRICE, PRICE, PRICE)).ending == "turn_limit"
    assert "pirate" in model.requests[-1]["messages"][0]["content"]
    assert [it["role"] for it in again.messages[:4]] == ["user", "assistant", "tool", "assistant"]
    assert [it["id"] for it in agent.conversations()] == [conversation.id]
    assert again.go_on() is None and again.compress() is None
    asked = len(model.requests)
    assert again.ask(steps(say("Hi.")), key="a") == again.ask(steps(say("Hi.")), key="a")
    assert len(model.requests) == asked + 1


def test_the_command_resumes_a_conversation_that_names_its_model(agent_with, monkeypatch):
    def resumed(outcome):
        # No message is waiting, so the command asks no model.
        command = ["toolcell", "agent", "--resume", outcome.conversation_id]
        return subprocess.run(command, input=b"", capture_output=True).returncode

    agent = agent_with()
    named, unnamed = agent.ask("hi", model="m"), agent.ask("hi")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test-5f2c9a71d4e8")
    assert (resumed(named), resumed(unnamed)) == (0, 2)


def test_mistakes_raise_and_a_failing_model_is_an_outcome(agent_with, model):
    agent = agent_with(max_turns=5)
    for options, named in [({"max_turns": 6}, "max_turns"), ({"modle": "x"}, "modle")]:
        with pytest.raises(ValueError, match=named):
            agent.start(**options)
    with pytest.raises(ValueError, match="no such conversation"):
        agent.resume("nothing")
    with pytest.raises(ValueError, match="prompt|empty"):
        agent.ask(" ")
    with pytest.raises(ValueError, match="waits for approval"):
        agent.start().approve()
    limited = agent.ask(steps(PRICE, PRICE), max_turns=1)
    assert limited.ending == "turn_limit" and "turn_limit" in str(limited)
    agent.close()
    with pytest.raises(BackendError, match="shutting down"):
        agent.ask("hi")


def test_the_config_grants_the_python_entrance_its_tools(model, home, pay, payments):
    config = f"model = 'm'\nbase_url = '{model.flags[-1]}'\n[entrances]\npython = ['price']"
    (home / "config.toml").write_text(config)
    with Agent.from_config(tools=[price, pay]) as agent:
        assert agent.ask(steps(PRICE)).answer.startswith("350")
        assert "paid" not in agent.ask(steps(PAY)).answer and payments == []


def test_a_picture_is_a_path_or_bytes(in_background):
    model = in_background(PausingModel())
    Path("chart.png").write_bytes(PNG)
    with Agent(model="m", base_url=model.flags[-1]) as agent:
        agent.ask("Compare them.", images=["chart.png", PNG])
    assert json.dumps(model.requests[-1]).count("data:image/png;base64,") == 2


def test_a_stream_has_the_text_the_output_and_last_the_outcome(agent_with):
    conversation = agent_with(price).start()
    events = list(conversation.stream(steps(PRICE, delegated(say("Mine.")), say("It is 350."))))
    types = [event.type for event in events if event.conversation_id == conversation.id]
    assert types[0] == "TaskStarted" and types.index("ToolInvoked") < types.index("Output")
    assert "".join(event.text for event in events) == "It is 350."
    assert [event.type for event in events].count("TaskCompleted") == 2
    assert [event for event in events if event.outcome] == events[-1:]
    assert events[-1].outcome.to_dict() == events[-1].metadata
    assert set(events[0].to_dict()) <= set(Event.__annotations__)


def test_closing_a_stream_stops_the_answer(agent_with, model):
    conversation = agent_with().start()
    with closing(conversation.stream(steps(HANG))) as events:
        next(events)
        eventually(lambda: model.in_flight)
    assert last_ending(conversation) == "interrupted"
    eventually(lambda: not model.in_flight)
    assert conversation.ask(steps(say("Back."))).answer == "Back."


def test_ctrl_c_and_another_thread_stop_the_answer(agent_with, model):
    def once_asked(act):
        threading.Thread(target=lambda: eventually(lambda: model.in_flight) and act()).start()

    conversation = agent_with().start()
    once_asked(lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        conversation.ask(steps(HANG))
    assert last_ending(conversation) == "interrupted"
    eventually(lambda: not model.in_flight)
    once_asked(conversation.cancel)
    assert conversation.ask(steps(HANG)).ending == "interrupted"


def test_each_conversation_has_its_own_approver(agent_with, pay, payments):
    agent = agent_with(pay, rule=ASK_TO_PAY, approve=lambda question: False)
    asked = []
    generous = agent.start(approve=lambda question: asked.append(question) or True)
    assert "paid" not in agent.ask(steps(PAY)).answer and payments == []
    assert generous.ask(steps(PAY)).answer == "paid\n"
    assert "paid" in generous.ask(steps(delegated(PAY))).answer
    assert [it["arguments"] for it in asked] == [{"cents": 500}] * 2 and payments == [500, 500]


def test_a_pending_call_is_approved_or_denied_later(agent_with, pay, payments):
    agent = agent_with(pay, rule=ASK_TO_PAY)
    pending = agent.ask(steps(PAY))
    assert (pending.ending, pending.approval["tool"], payments) == ("pending_approval", "pay", [])
    conversation = agent_with(pay, rule=ASK_TO_PAY).resume(pending.conversation_id)
    assert conversation.approve().answer == "paid\n"
    conversation.ask(steps(PAY))
    assert "denied" in conversation.deny().answer
    agent.cell.answer(conversation.ask(steps(PAY)).approval, True)
    assert conversation.go_on().answer == "paid\n" and payments == [500, 500]


@pytest.mark.anyio
async def test_async_tools_run_in_each_caller_s_loop_and_context_also_for_children(agent_with):
    loop = asyncio.get_running_loop()

    async def price(product: str) -> str:
        assert asyncio.get_running_loop() is loop
        return f"350 for {USER.get()}"

    async def ask_as(user, step):
        USER.set(user)
        return (await agent.aask(steps(step))).answer

    async with agent_with(Tool(price, read_only=True)) as agent:
        ann, bob = await asyncio.gather(
            ask_as("ann", PRICE), ask_as("bob", delegated(delegated(PRICE)))
        )
    assert ann == "350 for ann\n" and "350 for bob" in bob


@pytest.mark.anyio
async def test_messages_that_overlap_are_answered_in_turn(agent_with):
    conversation = await agent_with(price).astart()
    outcomes = await asyncio.gather(*(conversation.aask(steps(PRICE)) for _ in range(3)))
    assert [outcome.answer for outcome in outcomes] == ["350 for nobody\n"] * 3


@pytest.mark.anyio
async def test_a_cancelled_task_or_a_closed_stream_stops_the_answer_and_its_tool(agent_with):
    began, stopped = asyncio.Event(), asyncio.Event()

    async def hang() -> None:
        began.set()
        try:
            await asyncio.sleep(60)
        finally:
            stopped.set()

    conversation = await agent_with(Tool(hang, read_only=True)).astart()
    asking = asyncio.create_task(
        conversation.aask(steps(script("import host_tools as h; h.hang()")))
    )
    await began.wait()
    asking.cancel()
    with pytest.raises(asyncio.CancelledError):
        await asking
    await asyncio.wait_for(stopped.wait(), 10)
    assert last_ending(conversation) == "interrupted"
    async with aclosing(conversation.astream(steps(HANG))) as events:
        assert (await events.__anext__()).type == "TaskStarted"
    assert last_ending(conversation) == "interrupted"
    assert [
        event.text async for event in conversation.astream(steps(say("Hi."))) if event.text
    ] == ["Hi."]


def test_a_cell_s_scripts_can_ask_the_model_and_delegate(model, pay, payments):
    options = {"model": "m", "base_url": model.flags[-1], "rule": ASK_TO_PAY}
    tools = ["ask_model", "delegate_task", "pay"]
    with Cell([pay], only_tools=tools, approve=lambda question: True, **options) as cell:
        asked = cell.run("from host_tools import ask_model; print(ask_model('quiet'))")
        assert "QUIET" in asked.output, asked
        child = cell.run(f"import host_tools; print(host_tools.delegate_task(goal={steps(PAY)!r}))")
        assert "paid" in child.output and payments == [500], child


def test_a_program_can_exit_with_a_stream_open(model):
    code = f"""import toolcell
events = toolcell.Agent(model="m", base_url={model.flags[-1]!r}).start().stream({steps(HANG)!r})
next(events)"""
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert (ran.returncode, ran.stderr) == (0, "")


def test_the_manual_s_examples_run_and_leave_a_whole_trace(model):
    page = (HERE.parents[1] / "docs/python.md").read_text()
    blocks = [block.split("```")[0] for block in page.split("```python\n")[1:]]
    code = blocks[0] + "".join(block for block in blocks if "agent" in block)
    code = code.replace("http://localhost:11434/v1", model.flags[-1])
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (ran.stdout.count("Hello."), ran.stderr) == (4, "")
    trace = ["toolcell", "conversations", "trace", "last", "--json"]
    assert "TaskCompleted" in subprocess.run(trace, capture_output=True, text=True).stdout
