"""The adapter for LangChain, against the real framework with a scripted model."""

import asyncio
import uuid

import pydantic
import pytest
from langchain.agents import AgentState
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ToolCallLimitMiddleware,
    ToolRetryMiddleware,
    after_model,
)
from langchain.tools import ToolRuntime, tool
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from test_adapters_shared import PNG, PNG_BASE64, AdapterChecks, catching, price, recorder, script
from toolcell.adapters.langchain import create_agent


class Scripted(BaseChatModel):
    """Makes the calls that the last user's message carries, one in each turn."""

    offered: dict = {}
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        functions = [convert_to_openai_tool(tool)["function"] for tool in tools]
        self.offered = {function["name"]: function for function in functions}
        return self

    def _generate(self, messages, *_, **__):
        start = max(n for n, message in enumerate(messages) if isinstance(message, HumanMessage))
        turn = sum(isinstance(message, AIMessage) for message in messages[start:])
        calls = messages[start].additional_kwargs["calls"][turn : turn + 1]
        calls = [{"name": name, "args": args, "id": uuid.uuid4().hex} for name, args in calls]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("end", tool_calls=calls))])


def asking(*calls):
    return {"messages": [HumanMessage("go", additional_kwargs={"calls": calls})]}


def texts(state):
    return [message.content for message in state["messages"] if isinstance(message, ToolMessage)]


class Chat:
    def __init__(self, tools, *middleware, **options):
        self.model = Scripted()
        self.agent = create_agent(self.model, tools, middleware=middleware, **options)

    @property
    def offered(self):
        return {name: function["description"] for name, function in self.model.offered.items()}

    async def say(self, *calls, conversation="one"):
        config = {"configurable": {"thread_id": conversation}}
        return texts(await self.agent.ainvoke(asking(*calls), config))


@pytest.fixture(params=["invoke", "ainvoke"])
def run(request):
    def run(chat, given, callbacks=(), **settings):
        config = {"configurable": {"thread_id": "one"}, "callbacks": list(callbacks)}
        result = getattr(chat.agent, request.param)(given, config, **settings)
        return result if request.param == "invoke" else asyncio.run(result)

    return run


class Around(AgentMiddleware):
    """Passes each call's request and result to a function, which returns the result to use."""

    def __init__(self, after):
        self.after = after

    def wrap_tool_call(self, request, handler):
        return self.after(request, handler(request))

    async def awrap_tool_call(self, request, handler):
        return self.after(request, await handler(request))


class TestShared(AdapterChecks):
    def chat(self, tools, **options):
        return Chat([tool(name)(function) for name, function in tools.items()], **options)


def test_the_runtime_reaches_tools_and_middleware_and_callbacks_see_each_call(run):
    def whoami(runtime: ToolRuntime[dict]) -> str:
        """Who is asking."""
        return f"{runtime.context['user']}: {runtime.state['messages'][0].content}"

    class Callbacks(BaseCallbackHandler):
        def on_tool_start(self, serialized, *_, **__):
            started.append(serialized["name"])

    started, ended = [], []
    watch = Around(lambda request, result: ended.append(request.tool_call["name"]) or result)
    chat = Chat([whoami, price], watch)
    given = asking(script("price('tea'); print(whoami())"))
    state = run(chat, given, [Callbacks()], context={"user": "ann"})
    assert texts(state) == ["ann: go\n"] and list(state) == ["messages"]
    assert started == ["execute_code", "price", "whoami"]
    assert ended == ["price", "whoami", "execute_code"]
    assert "whoami() -> str" in chat.offered["execute_code"]


def test_a_script_gets_what_middleware_has_made_of_a_result(run):
    def redact(request, result):
        if request.tool_call["name"] == "card":
            result.content = result.content.replace("4242", "****")
        return result

    class Order(pydantic.BaseModel):
        cents: int

    def card() -> dict:
        """A card."""
        return {"number": "4242"}

    def order() -> Order:
        """An order."""
        return Order(cents=5)

    state = run(Chat([card, order], Around(redact)), asking(script("print(card(), order())")))
    assert texts(state) == ["{'number': '****'} {'cents': 5}\n"]


def test_a_tool_that_middleware_takes_away_is_not_in_scripts(run):
    class ForAdmins(AgentMiddleware):
        def wrap_model_call(self, request, handler):
            is_admin = request.runtime.context["user"] == "admin"
            return handler(request if is_admin else request.override(tools=[]))

        async def awrap_model_call(self, request, handler):
            return await self.wrap_model_call(request, handler)

    made = []
    chat = Chat([recorder("ship", made)], ForAdmins())
    for user in ["admin", "guest"]:
        run(chat, asking(script(f"call('ship', what='{user}')")), context={"user": user})
    assert made == ["ship admin"] and "ship" not in chat.offered["execute_code"]


@pytest.mark.parametrize("mode", ["batched", "per_call"])
@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_a_tool_in_interrupt_on_stays_direct(run, mode, decision):
    def chat():
        review = HumanInTheLoopMiddleware({"pay": True}, interrupt_mode=mode)
        return Chat([recorder("ship", made), recorder("pay", made)], review, checkpointer=saver)

    made, saver = [], InMemorySaver()
    state = run(chat(), asking(script("ship('a'); call('pay', what='a')"), ("pay", {"what": "b"})))
    assert made == ["ship a"] and "pay" in str(state["__interrupt__"])
    answer = {"type": decision} if mode == "per_call" else {"decisions": [{"type": decision}]}
    assert run(chat(), Command(resume=answer))["messages"][-1].content == "end"
    assert made == ["ship a", *["pay b"] * (decision == "approve")]


def interrupting(made):
    def pay(cents: int) -> str:
        """Pays."""
        if cents <= 100 or interrupt(f"Pay {cents}?"):
            made.append(cents)
        return "over"

    return pay


@pytest.mark.parametrize("answer", [True, False])
def test_a_tool_that_interrupts_a_script_becomes_direct(run, answer):
    made, saver = [], InMemorySaver()
    chat = Chat([interrupting(made)], checkpointer=saver)
    state = run(chat, asking(script("pay(5)\n" + catching("pay(500)")), ("pay", {"cents": 500})))
    assert made == [5] and "Make such calls directly" in texts(state)[0]
    assert state["__interrupt__"][0].value == "Pay 500?" and "pay" in chat.offered
    resume = {state["__interrupt__"][0].id: answer}
    run(Chat([interrupting(made)], checkpointer=saver), Command(resume=resume))
    assert made == [5, *[500] * answer]


@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_approving_a_script_does_not_approve_its_calls(run, mode):
    made = []
    review = HumanInTheLoopMiddleware({"execute_code": True}, interrupt_mode=mode)
    chat = Chat([interrupting(made)], review, checkpointer=InMemorySaver())
    assert "__interrupt__" in run(chat, asking(script("pay(5); pay(500)"))) and made == []
    answer = {"type": "approve"} if mode == "per_call" else {"decisions": [{"type": "approve"}]}
    [text] = texts(run(chat, Command(resume=answer)))
    assert made == [5] and "must be called directly" in text


def drop_the_calls(message):
    message.tool_calls = []


@pytest.mark.parametrize(
    "object_to",
    [
        lambda message: interrupt("Pay?"),
        lambda message: {"jump_to": "end"},
        lambda message: {"messages": [ToolMessage("no", tool_call_id=message.tool_calls[0]["id"])]},
        drop_the_calls,
    ],
)
def test_a_review_in_after_model_sees_the_calls_of_scripts(run, object_to):
    @after_model(can_jump_to=["end"])
    def review(state, runtime):
        message = state["messages"][-1]
        if any(call["args"] == {"what": "b"} for call in message.tool_calls):
            return object_to(message)

    made = []
    chat = Chat([recorder("pay", made)], review, checkpointer=InMemorySaver())
    [text] = texts(run(chat, asking(script("pay('a'); pay('b')"))))
    assert made == ["pay a"] and "must be called directly" in text


def test_tools_that_steer_the_agent_or_have_a_limit_stay_direct(run):
    def hand_over() -> Command:
        """Hands over."""

    tools = [hand_over, tool(return_direct=True)(recorder("answer", [])), price]
    chat = Chat(tools, ToolCallLimitMiddleware(tool_name="price", run_limit=1))
    run(chat, asking())
    assert set(chat.offered) == {"execute_code", "hand_over", "answer", "price"}


def test_a_change_of_state_is_kept_and_not_made_on_stale_state(run):
    class Cart(AgentState):
        cart: list

    def add(item: str, runtime: ToolRuntime):
        """Adds to the cart."""
        answer = ToolMessage("added", tool_call_id=runtime.tool_call_id)
        return Command(update={"cart": [*runtime.state["cart"], item], "messages": [answer]})

    given = asking(script("print(add('tea')); add('cake')"), ("add", {"item": "cake"}))
    state = run(Chat([add], state_schema=Cart), {**given, "cart": []})
    first, second = texts(state)
    assert first.startswith("added\n") and "must be called directly" in first
    assert second == "added" and state["cart"] == ["tea", "cake"]


def test_a_handled_failure_is_an_error_in_the_script(run):
    def picky() -> str:
        """Fails."""
        raise ToolException("try another way")

    chat = Chat([StructuredTool.from_function(picky, handle_tool_error=True)])
    [text] = texts(run(chat, asking(script(catching("picky()")))))
    assert text.startswith("caught CallFailed: try another way")


def test_an_exception_ends_the_run_and_no_middleware_repeats_the_script(run):
    made = []
    retry = ToolRetryMiddleware(max_retries=2, initial_delay=0, on_failure="error")
    chat = Chat([price, recorder("ship", made)], retry)
    with pytest.raises(KeyError, match="gin"):
        run(chat, asking(script("ship('a')\n" + catching("price('gin')") + "ship('b')")))
    assert made == ["ship a"]


def test_the_images_of_scripts_and_tools_reach_the_model(run):
    gif = {"type": "image", "base64": "AAAA", "mime_type": "image/gif"}

    def photo() -> list:
        """A photo."""
        return [gif]

    [[text, *images]] = texts(run(Chat([photo]), asking(script(f"photo(); display({PNG})"))))
    assert text["type"] == "text"
    assert images == [gif, {"type": "image", "base64": PNG_BASE64, "mime_type": "image/png"}]


def test_a_session_lasts_as_long_as_the_thread(run):
    chat = Chat([price])
    run(chat, asking(script("x = 4", session="s")))
    assert texts(run(chat, asking(script("print(x)", session="s")))) == ["4\n"]


def test_there_is_no_session_without_a_thread():
    chat = Chat([price])
    [text] = texts(chat.agent.invoke(asking(script("x = 4", session="s"))))
    assert "there is no argument 'session'" in text
    assert "session" not in chat.model.offered["execute_code"]["parameters"]["properties"]


def test_each_run_of_a_nested_agent_has_its_own_sessions(run):
    helper = Chat([])

    def ask() -> list[str]:
        """Asks the helper."""
        given = asking(script("print('x' in globals()); x = 1", session="s"))
        return texts(helper.agent.invoke(given))

    chat = Chat([ask], checkpointer=InMemorySaver())
    state = run(chat, asking(*[script("print(ask() + ask())")] * 2))
    assert texts(state) == ["['False\\n', 'False\\n']\n"] * 2


def test_a_stream_has_only_the_answer_to_the_models_call():
    stream = Chat([price]).agent.stream(asking(script("price('tea')")), stream_mode="messages")
    assert texts({"messages": [message for message, _ in stream]}) == ["350\n"]
