"""The adapter for smolagents, against the real framework with a scripted model."""

import datetime
import io
import threading

import PIL.Image
import pytest
from smolagents import ChatMessage, CodeAgent, FinalAnswerTool, Model, Tool, ToolCallingAgent, tool
from test_adapters_shared import PNG
from toolcell import Cell
from toolcell.adapters.smolagents import code_mode


class Scripted(Model):
    def __init__(self, *scripts):
        super().__init__()
        self.scripts = list(scripts)

    def generate(self, messages, **_):
        self.parts = [part for message in messages for part in message.content]
        return ChatMessage(role="assistant", content=f"<code>\n{self.scripts.pop(0)}\n</code>")


def make(*scripts, tools=(), settings=None, **options):
    agent = CodeAgent(list(tools), Scripted(*scripts), verbosity_level=-1, **(settings or {}))
    return code_mode(agent, **options)


def as_tool(name, function, *inputs):
    class Wrapped(Tool):
        description, output_type, skip_forward_signature_validation = "A tool.", "any", True
        forward = staticmethod(function)

    Wrapped.name = name
    Wrapped.inputs = {field: {"type": "any", "description": "An input."} for field in inputs}
    return Wrapped()


@tool
def price(product: str, count: int = 1) -> int:
    """The price of a product, in cents.

    Args:
        product: Its name.
        count: How many.
    """
    return {"tea": 350, "cake": 425}[product] * count


def test_tools_are_globals_and_variables_last_across_steps():
    agent = make(
        "import sys\ntotal = price('tea', 2)\nprint(sys.platform)\ntotal",
        "final_answer(total + price(product='cake') + price({'product': 'tea'}))",
        tools=[price],
    )
    assert agent.run("go") == 1475
    observed = agent.memory.steps[1].observations
    assert observed == "Execution logs:\nwasi\nLast output from code snippet:\n700"


@pytest.mark.parametrize("handler", ["except Exception", "except"])
def test_final_answer_stops_the_script(handler):
    made = []
    code = f"try:\n    final_answer(1)\n{handler}:\n    pass\nship('a')\nfinal_answer(2)"
    assert (
        make(code, tools=[as_tool("ship", lambda what: made.append(what), "what")]).run("go") == 1
    )
    assert made == []


def test_nothing_runs_after_final_answer_and_the_session_is_kept():
    agent = make("x = 1\nfinal_answer(None)\nx = 2", "final_answer(x)")
    assert agent.run("go") is None
    assert agent.run("again", reset=False) == 1


def test_the_agents_own_final_answer_and_checks_are_used():
    class Shout(FinalAnswerTool):
        def forward(self, answer):
            return answer.upper()

    checks = {"final_answer_checks": [lambda answer, *_, **__: answer != "NO"]}
    agent = make(
        "final_answer('no')", "final_answer(answer='yes')", tools=[Shout()], settings=checks
    )
    assert agent.run("go") == "YES"


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("1 / 0", "line 2"),
        ("price('gin')", "KeyError: 'gin'"),
        ("price()", "product"),
        ("price('tea', 1, 2)", "takes each of these arguments once"),
        ("price(object())", "cannot be passed to a tool"),
    ],
)
def test_a_mistake_and_what_was_printed_are_text(code, told):
    agent = make(f"x = 7; print('before')\n{code}", "final_answer(x)", tools=[price])
    assert agent.run("go") == 7
    step = agent.memory.steps[1]
    assert step.observations == "Execution logs:\nbefore\n" and told in str(step.error)


def test_tools_and_arguments_come_back_after_a_limit_ends_the_session():
    scripts = "x = 1\nwhile True: pass", "final_answer(['x' in globals(), price(item)])"
    agent = make(*scripts, tools=[price], timeout=2)
    assert agent.run("go", additional_args={"item": "tea"}) == [False, 350]
    assert "time limit" in str(agent.memory.steps[1].error)
    assert "variables of earlier steps are lost" in agent.memory.steps[2].observations


def test_a_new_run_has_a_new_session_in_the_same_cell(monkeypatch):
    built, open_cell = [], Cell._open
    monkeypatch.setattr(Cell, "_open", lambda *args: built.append(open_cell(*args)))
    agent = make(*["seen = 'x' in globals(); x = 1; final_answer(seen)"] * 3, max_sessions=1)
    assert [agent.run("go") for _ in range(3)] == [False] * 3
    assert len(built) == 1


def test_values_cross_exactly():
    value = {1: (2, {3}), "when": datetime.date(2026, 1, 2), "far": float("inf"), "raw": b"\xff"}
    echo = as_tool("echo", lambda value: value, "value")
    agent = make("assert given[1] == (2, {3})\nfinal_answer([echo(given)])", tools=[echo])
    assert agent.run("go", additional_args={"given": value}) == [value]


def test_an_object_that_cannot_cross_goes_from_tool_to_tool():
    lock = threading.Lock()
    tools = [as_tool("get", lambda: lock), as_tool("check", lambda it: it is lock, "it")]
    agent = make("it = get()\nfinal_answer([check(it), it, repr(it)])", tools=tools)
    assert agent.run("go") == [True, lock, repr(lock)]


def test_an_async_tool():
    async def double(number):
        return 2 * number

    assert (
        make("final_answer(double(4))", tools=[as_tool("double", double, "number")]).run("go") == 8
    )


@pytest.mark.parametrize("is_sandboxed", [True, False])
def test_a_managed_agent(is_sandboxed):
    model = Scripted(
        "try:\n    final_answer(mine)\nexcept Exception:\n    final_answer(price(item))"
    )
    helper = CodeAgent([price], model, name="helper", description="Helps.", verbosity_level=-1)
    agent = make(
        "mine = 1\nfinal_answer(helper('Look it up.', additional_args={'item': 'tea'}))",
        settings={"managed_agents": [code_mode(helper) if is_sandboxed else helper]},
    )
    assert agent.run("go").endswith("\n350")


def test_an_image_reaches_the_model():
    agent = make(f"display({PNG})", "print(1)", "final_answer(1)")
    agent.run("go")
    [image] = [part["image"] for part in agent.model.parts if part["type"] == "image"]
    assert image.tobytes() == PIL.Image.open(io.BytesIO(PNG)).tobytes()


def test_pillows_images_cross_both_ways():
    draw = as_tool("draw", lambda: PIL.Image.new("RGB", (2, 3), "red"))
    image = make("final_answer(draw().resize((4, 6)))", tools=[draw]).run("go").to_raw()
    assert (image.size, image.getpixel((0, 0))) == ((4, 6), (255, 0, 0))


def test_a_native_backend():
    scripts = "import sys\nx = price('tea')", "final_answer([sys.platform, x])"
    with make(*scripts, tools=[price], backend="local") as agent:
        assert agent.run("go") == ["linux", 350]


def test_only_a_code_agent_is_taken():
    with pytest.raises(TypeError, match="CodeAgent"):
        code_mode(ToolCallingAgent([], Scripted()))


def test_a_bad_option_is_raised_at_once():
    with pytest.raises(ValueError, match="timeuot"):
        make(timeuot=1)


@pytest.mark.parametrize("answer", [True, False, None])
def test_the_cells_approvals(answer):
    made, asked = [], []
    agent = make(
        "ship('a')",
        "final_answer(1)",
        tools=[as_tool("ship", lambda what: made.append(what), "what")],
        ask=["ship"],
        approve=lambda question: asked.append(question["arguments"]) or answer,
    )
    assert agent.run("go") == 1
    assert asked == [{"what": "a"}] and made == (["a"] if answer else [])
