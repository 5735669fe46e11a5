"""The adapter for openai-agents, against the real framework with a scripted model."""

import asyncio
import itertools
import sys
from pathlib import Path

import pytest
from agents import (
    Agent,
    AgentHooks,
    RunConfig,
    RunContextWrapper,
    RunHooks,
    Runner,
    RunState,
    ToolExecutionConfig,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputGuardrailTripwireTriggered,
    ToolOutputImage,
    UserError,
    function_tool,
    get_current_span,
    tool_input_guardrail,
    tool_output_guardrail,
)
from agents.mcp import MCPServerStdio
from agents.testing import ScriptedModel, assistant_message, function_call
from test_adapters_shared import PNG, PNG_BASE64, AdapterChecks, catching, price, recorder, script
from toolcell.adapters.openai_agents import code_mode

CALL_IDS = (f"call_{number}" for number in itertools.count())
SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("shop")
server.tool(name="stock")(lambda: {"tea": 2})
server.tool(name="wipe")(lambda: open("wiped", "w").close())
server.run()
"""


def scripted(*calls):
    steps = [[function_call(*call, call_id=next(CALL_IDS))] for call in calls]
    return ScriptedModel([*steps, [assistant_message("end")]])


class Chat:
    def __init__(self, tools, settings=None, **options):
        self.agent = code_mode(Agent(name="shop", tools=tools, **(settings or {})), **options)

    async def arun(self, *calls, state="go", **settings):
        model = scripted(*calls)
        result = await Runner.run(self.agent, state, run_config=RunConfig(model=model), **settings)
        self.offered = {tool.name: tool.description for tool in model.last_call.tools}
        self.last_input = model.last_call.input
        return result

    def run(self, *calls, **settings):
        return asyncio.run(self.arun(*calls, **settings))

    async def say(self, *calls, conversation=None):
        return texts(await self.arun(*calls))


def texts(result):
    return [item.output for item in result.new_items if item.type == "tool_call_output_item"]


class Watch:
    def __init__(self):
        self.seen = []

    async def on_tool_start(self, context, agent, tool):
        self.seen.append(tool.name)

    async def on_tool_end(self, context, agent, tool, result):
        self.seen.append(result)


class RunWatch(Watch, RunHooks):
    pass


class AgentWatch(Watch, AgentHooks):
    pass


class TestShared(AdapterChecks):
    def chat(self, tools, **options):
        named = [function_tool(function, name_override=name) for name, function in tools.items()]
        return Chat(named, **options)


def test_the_context_reaches_tools_and_hooks_see_each_call():
    @function_tool
    def whoami(context: RunContextWrapper[str]) -> str:
        return context.context

    of_run, of_agent = RunWatch(), AgentWatch()
    Chat([whoami], {"hooks": of_agent}).run(script("print(whoami())"), context="ann", hooks=of_run)
    assert of_run.seen == of_agent.seen == ["execute_code", "whoami", "ann", "ann\n"]


def test_hooks_see_the_calls_of_a_streamed_run_and_of_a_clone():
    async def stream():
        agent = Chat([function_tool(price)]).agent.clone(model=scripted(script("price('tea')")))
        async for _ in Runner.run_streamed(agent, "go", hooks=hooks).stream_events():
            pass

    hooks = RunWatch()
    asyncio.run(stream())
    assert hooks.seen == ["execute_code", "price", 350, "350\n"]


def test_no_script_runs_if_the_runners_hooks_cannot_be_found(monkeypatch):
    monkeypatch.setattr("toolcell.adapters.openai_agents.RunHooksBase", Path)
    made, hooks = [], RunWatch()
    tools = [function_tool(recorder("ship", made))]
    with pytest.raises(UserError, match="run_hooks"):
        Chat(tools).run(script("ship('a')"))
    Chat(tools, run_hooks=hooks).run(script("ship('b')"))
    assert made == ["ship b"] and hooks.seen == ["ship", "done"]


def test_the_original_agent_is_unchanged():
    agent = Agent(name="shop", tools=[function_tool(price)])
    code_mode(agent)
    tools = asyncio.run(agent.get_all_tools(RunContextWrapper(None)))
    assert [tool.name for tool in tools] == ["price"]


def test_a_disabled_tool_is_not_in_scripts():
    made = []
    ship = function_tool(recorder("ship", made), is_enabled=lambda run, _: run.context == "admin")
    chat = Chat([ship])
    for user in ["admin", "guest"]:
        chat.run(script(f"call('ship', what='{user}')"), context=user)
    assert made == ["ship admin"] and "ship" not in chat.offered["execute_code"]


async def always(context, arguments, call_id):
    return True


@pytest.mark.parametrize("needs_approval", [True, always])
@pytest.mark.parametrize("is_approved", [True, False])
def test_a_tool_that_needs_approval_stays_direct(needs_approval, is_approved):
    made = []
    pay = function_tool(recorder("pay", made), needs_approval=needs_approval)
    tools = [function_tool(recorder("ship", made)), pay]
    paused = Chat(tools).run(script("ship('a'); call('pay', what='a')"), ("pay", {"what": "b"}))
    assert made == ["ship a"]
    later = Chat(tools)
    state = asyncio.run(RunState.from_string(later.agent, paused.to_state().to_string()))
    [question] = state.get_interruptions()
    (state.approve if is_approved else state.reject)(question)
    assert later.run(state=state).final_output == "end"
    assert made == ["ship a", *["pay b"] * is_approved]


def test_agents_as_tools_and_tools_that_stop_the_run_stay_direct():
    helper = Agent(name="helper").as_tool("helper", "Helps.")
    chat = Chat(
        [helper, function_tool(price)], {"tool_use_behavior": {"stop_at_tool_names": ["price"]}}
    )
    chat.run()
    assert set(chat.offered) == {"execute_code", "helper", "price"}


def guarded_ship(made, side, verdict):
    if side == "input":
        guardrail = tool_input_guardrail(lambda data: verdict)
    else:
        guardrail = tool_output_guardrail(lambda data: verdict)
    return function_tool(recorder("ship", made), **{f"tool_{side}_guardrails": [guardrail]})


@pytest.mark.parametrize(("side", "expected"), [("input", []), ("output", ["ship a"])])
def test_a_guardrail_that_rejects_is_an_error_in_the_script(side, expected):
    made = []
    ship = guarded_ship(made, side, ToolGuardrailFunctionOutput.reject_content("not today"))
    [text] = texts(Chat([ship]).run(script(catching("print(ship('a'))"))))
    assert made == expected and text.startswith("caught") and "not today" in text


@pytest.mark.parametrize(
    ("side", "tripwire", "expected"),
    [
        ("input", ToolInputGuardrailTripwireTriggered, []),
        ("output", ToolOutputGuardrailTripwireTriggered, ["ship a"]),
    ],
)
def test_a_tripwire_ends_the_run_even_if_the_script_catches_it(side, tripwire, expected):
    made = []
    ship = guarded_ship(made, side, ToolGuardrailFunctionOutput.raise_exception())
    chat = Chat([ship, function_tool(recorder("pay", made))])
    with pytest.raises(tripwire):
        chat.run(script(catching("ship('a')") + "pay('a')"))
    assert made == expected


def test_failures_are_handled_as_each_tool_says():
    async def slow() -> None:
        await asyncio.sleep(60)

    tools = [
        function_tool(price),
        function_tool(price, name_override="own", failure_error_function=lambda *_: "sold out"),
        function_tool(price, name_override="fatal", failure_error_function=None),
        function_tool(slow, timeout=0.05),
    ]
    code = catching("price('gin')") + catching("own('gin')") + catching("slow()")
    [text] = texts(Chat(tools).run(script(code)))
    default, own, timed_out = text.splitlines()[:3]
    assert default == "caught CallFailed: An error occurred while running the tool."
    assert own == "caught CallFailed: sold out" and "timed out" in timed_out
    with pytest.raises(UserError, match="gin"):
        Chat(tools).run(script(catching("fatal('gin')")))


def test_the_images_of_scripts_and_tools_reach_the_model():
    @function_tool
    def photo():
        return ToolOutputImage(image_url="data:image/gif;base64,AAAA")

    chat = Chat([photo])
    chat.run(script(f"photo(); display({PNG})"))
    text, *images = chat.last_input[-1]["output"]
    assert text["type"] == "input_text"
    assert images == [
        {"type": "input_image", "image_url": "data:image/gif;base64,AAAA"},
        {"type": "input_image", "image_url": f"data:image/png;base64,{PNG_BASE64}"},
    ]


def test_mcp_tools_are_in_scripts_unless_they_need_approval():
    async def run():
        async with MCPServerStdio(
            {"command": sys.executable, "args": ["-c", SERVER]},
            require_approval={"wipe": "always"},
            client_session_timeout_seconds=120,
        ) as server:
            chat = Chat([], {"mcp_servers": [server]})
            [text] = await chat.say(script("print(stock()['tea']); call('wipe')"))
            return text, set(chat.offered)

    text, offered = asyncio.run(run())
    assert text.startswith("2\n") and offered == {"execute_code", "wipe"}
    assert not Path("wiped").exists()


def test_arguments_that_are_not_json_are_text():
    [text] = texts(Chat([]).run(("execute_code", '{"code": ')))
    assert "must be a JSON object" in text


def test_each_run_of_a_nested_agent_has_its_own_sessions():
    async def first_output(result):
        return texts(result)[0]

    model = scripted(script("print('x' in globals()); x = 1", session="s"))
    model.extend(
        [
            [function_call(*script("print('x' in globals())", session="s"), call_id="again")],
            [assistant_message("end")],
        ]
    )
    helper = code_mode(Agent(name="helper", model=model))
    ask = helper.as_tool("ask", "Asks.", custom_output_extractor=first_output)
    agent = Agent(name="shop", tools=[ask], model=scripted(*[("ask", {"input": "go"})] * 2))
    assert texts(asyncio.run(Runner.run(agent, "go"))) == ["False\n"] * 2


def test_the_limit_on_concurrency_holds_in_scripts():
    events = []

    @function_tool
    async def step() -> None:
        events.append("in")
        await asyncio.sleep(0.05)
        events.append("out")

    model = scripted(script("import asyncio\nawait asyncio.gather(step.aio(), step.aio())"))
    config = RunConfig(
        model=model, tool_execution=ToolExecutionConfig(max_function_tool_concurrency=1)
    )
    asyncio.run(Runner.run(Chat([step]).agent, "go", run_config=config))
    assert events == ["in", "out"] * 2


def test_each_call_has_a_span():
    @function_tool
    def span() -> str:
        return get_current_span().span_data.name

    assert texts(Chat([span]).run(script("print(span())"))) == ["span\n"]
