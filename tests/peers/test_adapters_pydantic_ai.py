"""The adapter for pydantic-ai, against the real framework with a scripted model."""

import asyncio

import pytest
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    DeferredToolRequests,
    FunctionToolset,
    ModelRetry,
    RunContext,
    Tool,
    ToolDenied,
    ToolReturn,
    UsageLimitExceeded,
    UsageLimits,
)
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    HandleDeferredToolCalls,
    PrepareTools,
)
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.models.function import FunctionModel
from test_adapters_shared import PNG, AdapterChecks, catching, price, recorder, script
from toolcell.adapters.pydantic_ai import CodeMode


class Chat:
    def __init__(self, tools, capabilities=(), toolsets=(), limit=None, **options):
        self.agent = Agent(
            tools=tools,
            toolsets=toolsets,
            max_tool_concurrency=limit,
            output_type=[str, DeferredToolRequests],
            capabilities=[*capabilities, CodeMode(**options)],
        )

    def model(self, calls):
        calls = list(calls)

        def reply(messages, info):
            self.offered = {tool.name: tool.description for tool in info.function_tools}
            self.last_request = messages[-1]
            return ModelResponse([ToolCallPart(*calls.pop(0)) if calls else TextPart("end")])

        return FunctionModel(reply)

    def run(self, *calls, prompt="go", **settings):
        return asyncio.run(self.agent.run(prompt, model=self.model(calls), **settings))

    def resume(self, paused, answer):
        """Answers a paused run, of which only the JSON is used."""
        [call] = paused.output.approvals
        return self.run(
            prompt=None,
            message_history=ModelMessagesTypeAdapter.validate_json(paused.all_messages_json()),
            deferred_tool_results=paused.output.build_results(
                approvals={call.tool_call_id: answer}
            ),
        )

    async def say(self, *calls, conversation=None):
        model = self.model(calls)
        return texts(await self.agent.run("go", model=model, conversation_id=conversation))


def texts(result):
    parts = [part for message in result.new_messages() for part in message.parts]
    return [part.content for part in parts if isinstance(part, ToolReturnPart)]


class TestShared(AdapterChecks):
    def chat(self, tools, **options):
        return Chat([Tool(function, name=name) for name, function in tools.items()], **options)


def test_deps_reach_tools_and_hooks_see_each_call():
    seen = []

    class Watch(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            seen.append(call.tool_name)
            return args

        async def after_tool_execute(self, ctx, *, call, tool_def, args, result):
            return result.upper() if call.tool_name == "whoami" else result

    def whoami(ctx: RunContext[str]) -> str:
        return f"{ctx.deps} in {ctx.tool_name}"

    result = Chat([whoami, price], [Watch()]).run(script("price('tea'); whoami()"), deps="ann")
    assert texts(result) == ["'ANN IN WHOAMI'\n"]
    assert seen == ["execute_code", "price", "whoami"]
    assert result.usage.tool_calls == 3


def test_a_tool_that_is_prepared_away_is_not_in_scripts():
    def for_admins(ctx, tools):
        return [tool for tool in tools if tool.name != "ship" or ctx.deps == "admin"]

    made = []
    chat = Chat([price, recorder("ship", made)], [PrepareTools(for_admins)])
    for user in ["admin", "guest"]:
        chat.run(script(f"call('ship', what='{user}')"), deps=user)
    assert made == ["ship admin"] and "ship" not in chat.offered["execute_code"]


@pytest.mark.parametrize("answer", [True, False])
def test_a_tool_that_requires_approval_stays_direct(answer):
    made = []
    tools = [recorder("ship", made), Tool(recorder("pay", made), requires_approval=True)]
    paused = Chat(tools).run(script("ship('a'); call('pay', what='a')"), ("pay", {"what": "b"}))
    assert made == ["ship a"] and paused.output.approvals[0].tool_name == "pay"
    assert Chat(tools).resume(paused, answer).output == "end"
    assert made == ["ship a", *["pay b"] * answer]


@pytest.mark.parametrize("answer", [True, False])
def test_a_tool_that_asks_during_a_script_becomes_direct(answer):
    made = []

    def pay(ctx: RunContext, cents: int) -> None:
        if cents > 100 and not ctx.tool_call_approved:
            raise ApprovalRequired
        made.append(cents)

    chat = Chat([pay])
    paused = chat.run(script("pay(5)\n" + catching("pay(500)")), ("pay", {"cents": 500}))
    assert made == [5] and "Make such calls directly" in texts(paused)[0]
    assert set(chat.offered) == {"execute_code", "pay"}
    assert Chat([pay]).resume(paused, answer).output == "end"
    assert made == [5, *[500] * answer]
    chat.run()
    assert set(chat.offered) == {"execute_code"}


@pytest.mark.parametrize("is_for_one_run", [False, True])
def test_an_outermost_guard_is_not_gone_round(is_for_one_run):
    class Guard(AbstractCapability):
        def get_ordering(self):
            return CapabilityOrdering(position="outermost")

        def get_wrapper_toolset(self, toolset):
            return toolset.approval_required(lambda ctx, tool, args: tool.name == "pay")

    made = []
    of_agent, of_run = ([], [Guard()]) if is_for_one_run else ([Guard()], [])
    chat = Chat([recorder("pay", made)], of_agent)
    [text] = texts(chat.run(script("pay('a')"), capabilities=of_run))
    assert made == [] and "must be called directly" in text


def test_approving_a_script_does_not_approve_its_calls():
    class AskAlways(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            if not ctx.tool_call_approved:
                raise ApprovalRequired
            return args

    made = []
    chat = Chat([recorder("pay", made)], [AskAlways()])
    [text] = texts(chat.resume(chat.run(script("pay('a')")), True))
    assert made == [] and "must be called directly" in text


def test_a_handler_answers_while_the_script_waits():
    def answer(ctx, requests):
        [call] = requests.approvals
        verdict = call.args == {"what": "a"} or ToolDenied("not that one")
        return requests.build_results(approvals={call.tool_call_id: verdict})

    made = []
    toolset = FunctionToolset([recorder("pay", made)]).approval_required()
    chat = Chat([], [HandleDeferredToolCalls(handler=answer)], [toolset])
    [text] = texts(chat.run(script("print(pay('a'))\n" + catching("pay('b')"))))
    assert made == ["pay a"] and text.startswith("done\ncaught") and "not that one" in text


def test_a_request_to_retry_is_an_error_in_the_script():
    def picky() -> None:
        raise ModelRetry("try another way")

    [text] = texts(Chat([picky]).run(script(catching("picky()") * 3)))
    assert text.count("caught CallFailed: try another way") == 3


def test_an_exception_ends_the_run_even_if_the_script_catches_it():
    made = []
    chat = Chat([price, recorder("ship", made)])
    with pytest.raises(KeyError, match="gin"):
        chat.run(script(catching("price('gin')") + "ship('a')"))
    assert made == []


def test_the_limit_on_tool_calls_counts_those_of_scripts():
    made = []
    with pytest.raises(UsageLimitExceeded):
        calls = script("for what in 'abcd': ship(what)")
        Chat([recorder("ship", made)]).run(calls, usage_limits=UsageLimits(tool_calls_limit=3))
    assert made == ["ship a", "ship b"]


@pytest.mark.parametrize(("sequential", "limit"), [(True, None), (False, 1)])
def test_calls_that_must_not_overlap(sequential, limit):
    events = []

    async def step() -> None:
        events.append("in")
        await asyncio.sleep(0.05)
        events.append("out")

    code = "import asyncio\nawait asyncio.gather(step.aio(), step.aio())"
    Chat([Tool(step, sequential=sequential)], limit=limit).run(script(code))
    assert events == ["in", "out"] * 2


def test_the_images_of_scripts_and_tools_reach_the_model():
    def photo() -> ToolReturn:
        return ToolReturn(7, content=[BinaryContent(b"jpeg", media_type="image/jpeg")])

    def scan() -> BinaryContent:
        return BinaryContent(b"gif", media_type="image/gif")

    chat = Chat([photo, scan])
    [text] = texts(chat.run(script(f"print(photo()); scan(); display({PNG})")))
    shown = [it for it in chat.last_request.parts[-1].content if isinstance(it, BinaryContent)]
    assert text.startswith("7\n")
    assert [(it.media_type, it.data) for it in shown] == [
        ("image/jpeg", b"jpeg"),
        ("image/gif", b"gif"),
        ("image/png", PNG),
    ]


def test_a_session_lasts_as_long_as_the_conversation():
    chat = Chat([price])
    first = chat.run(script("x = 4", session="s"))
    later = chat.run(script("print(x)", session="s"), message_history=first.all_messages())
    assert texts(later) == ["4\n"]


def test_arguments_that_are_not_json_are_text():
    result = Chat([price]).run(*[("execute_code", '{"code": ')] * 3)
    assert [text.startswith("error: ") for text in texts(result)] == [True] * 3


def test_each_run_of_a_nested_agent_has_its_own_sessions():
    helper = Chat([])

    async def ask() -> list[str]:
        return await helper.say(script("print('x' in globals()); x = 1", session="s"))

    [text] = texts(Chat([ask]).run(script("print(ask() + ask())")))
    assert text == "['False\\n', 'False\\n']\n"


def test_a_change_of_tools_starts_a_session_afresh():
    chat = Chat([price])
    first = chat.run(script("x = 4", session="s"))
    more = {
        "message_history": first.all_messages(),
        "toolsets": [FunctionToolset([recorder("ship", [])])],
    }
    [text] = texts(chat.run(script("print(ship('a')); x", session="s"), **more))
    assert text.startswith("done\n") and "first of its session" in text


def test_a_tool_that_is_loaded_on_demand_is_not_in_scripts():
    made = []
    chat = Chat([price, Tool(recorder("ship", made), defer_loading=True)])
    [text] = texts(chat.run(script("call('ship', what='a')")))
    assert made == [] and "ToolError" in text and "ship" not in chat.offered["execute_code"]
