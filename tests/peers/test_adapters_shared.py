"""What every adapter that offers `execute_code` must do. Each framework's tests inherit these."""

import asyncio
import base64
import contextvars
import datetime
import os

import pydantic
import pytest
from toolcell import Cell

os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", HF_HUB_OFFLINE="1")

PNG_BASE64 = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
PNG = base64.b64decode(PNG_BASE64)
USER = contextvars.ContextVar("user")


def script(code, **arguments):
    """A model's call of `execute_code`. The import makes every tool a global."""
    return "execute_code", {"code": f"from host_tools import *\n{code}", **arguments}


def catching(call):
    return f"try:\n    {call}\nexcept ToolError as error:\n    print('caught', error)\n"


def price(product: str, count: int = 1, note: str | None = None) -> int:
    """The price of a product, in cents."""
    return {"tea": 350, "cake": 425}[product] * count


def recorder(name, made):
    """Returns a tool that adds its name and argument to `made`."""

    def tool(what: str) -> str:
        """Does something that must not happen twice."""
        made.append(f"{name} {what}")
        return "done"

    tool.__name__ = tool.__qualname__ = name
    return tool


class Line(pydantic.BaseModel):
    product: str
    parts: list["Line"]


class AdapterChecks:
    """A subclass has `chat(tools, **options)`, where `tools` is a dict of functions by name.

    The chat's async `say(*calls, conversation=)` has the model make those calls in turn, and returns
    the texts that it got back. Its `offered` has the descriptions of the last request's tools.
    """

    def say(self, tools, *calls, **options):
        return asyncio.run(self.chat(tools, **options).say(*calls))

    def test_the_model_is_offered_one_tool_that_reaches_the_others(self):
        async def stock(product: str) -> dict[str, int]:
            """What is in stock."""
            await asyncio.sleep(0)
            return {product: 2}

        chat = self.chat({"price": price, "stock": stock})
        code = "print(price('tea', stock('tea')['tea']) + price('cake'))"
        assert asyncio.run(chat.say(script(code))) == ["1125\n"]
        assert list(chat.offered) == ["execute_code"]
        assert "price(product: str, count: int = 1" in chat.offered["execute_code"]
        assert "The price of a product" in chat.offered["execute_code"]

    def test_results_keep_their_types(self):
        def order() -> dict:
            """An order."""
            return {"day": datetime.date(2026, 1, 2), "code": b"\xff"}

        def digits() -> str:
            """A text that looks like JSON."""
            return "[1]"

        tools = {"order": order, "digits": digits}
        [text] = self.say(tools, script("print(order(), repr(digits()))"))
        assert text == "{'day': datetime.date(2026, 1, 2), 'code': b'\\xff'} '[1]'\n"

    def test_arguments_arrive_as_their_types(self):
        def book(day: datetime.date, line: Line) -> str:
            """Books a delivery."""
            return f"{day.year} {line.parts[0].product}"

        line = {"product": "set", "parts": [{"product": "tea", "parts": []}]}
        code = f"import datetime\nprint(book(datetime.date(2026, 1, 2), {line}), book('2027-01-02', {line}))"
        assert self.say({"book": book}, script(code)) == ["2026 tea 2027 tea\n"]

    def test_gathered_calls_overlap(self):
        barrier = asyncio.Barrier(3)

        async def meet(number: int) -> int:
            """Waits for the other calls."""
            await barrier.wait()
            return number

        code = "import asyncio\nprint(await asyncio.gather(*(meet.aio(n) for n in range(3))))"
        assert self.say({"meet": meet}, script(code), timeout=20) == ["[0, 1, 2]\n"]

    def test_names_that_are_not_identifiers(self):
        tools = {"get-price": price, "class": price}
        code = "print(get_price('tea'), class_('tea'), call('get-price', product='cake'))"
        assert self.say(tools, script(code)) == ["350 350 425\n"]

    @pytest.mark.parametrize(
        ("arguments", "told"),
        [
            ({"code": "1 / 0"}, "ZeroDivisionError"),
            ({"code": "def"}, "SyntaxError"),
            ({}, "error: "),
            ({"code": 5}, "error: "),
            ({"script": "1"}, "there is no argument 'script'"),
            ({"code": "1", "inputs": {"a": 1}}, "there is no argument 'inputs'"),
            ({"code": "1", "self": 1, "config": 2}, "there is no argument"),
            ({"code": "1", "session": 5}, "session must be a string"),
            (script("price(product=[])")[1], "product"),
        ],
    )
    def test_mistakes_are_text_however_often_they_are_made(self, arguments, told):
        texts = self.say({"price": price}, *[("execute_code", arguments)] * 3)
        assert [told in text for text in texts] == [True] * 3, texts

    def test_the_options_reach_the_cell(self, tmp_path):
        (tmp_path / "data").mkdir()
        (tmp_path / "data/a.txt").write_text("hello")
        calls = script("print(open('a.txt').read())"), script("while True: pass", timeout=0.2)
        read, stopped = self.say({"price": price}, *calls, workspace="data")
        assert read == "hello\n" and "time limit" in stopped

    def test_toolcells_own_tools_are_granted_only_by_name(self):
        code = script("print([name for name in ['read_file', 'write_file'] if name in globals()])")
        assert self.say({"price": price}, code) == ["[]\n"]
        assert self.say({"price": price}, code, only_tools=["read_file"]) == ["['read_file']\n"]

    def test_a_failed_script_lists_its_writes_but_not_its_reads(self):
        tools = {"price": price, "ship": recorder("ship", [])}
        [text] = self.say(tools, script("price('tea'); ship('a'); 1 / 0"), read_only=["price"])
        assert 'ship {"what":"a"}' in text and "price {" not in text

    def test_direct_tools_are_not_in_scripts(self):
        made = []
        chat = self.chat({"price": price, "ship": recorder("ship", made)}, direct=["ship"])
        calls = script("call('ship', what='a')"), ("ship", {"what": "b"})
        refused, done = asyncio.run(chat.say(*calls))
        assert "ToolError" in refused and done == "done" and made == ["ship b"]
        assert set(chat.offered) == {"execute_code", "ship"}

    def test_a_bad_option_is_raised(self):
        with pytest.raises(ValueError, match="timeuot"):
            self.say({"price": price}, script("1"), timeuot=1)

    def test_a_dry_run_makes_reads_and_no_write(self):
        made = []
        tools = {"price": price, "ship": recorder("ship", made)}
        call = script("print(price('tea')); ship('a')", dry_run=True)
        [text] = self.say(tools, call, read_only=["price"])
        assert text.startswith("350\n") and "ship" in text and made == []

    def test_one_name_is_not_taken_for_a_list(self):
        with pytest.raises(TypeError, match="list of names"):
            self.chat({"price": price}, direct="price")

    def test_conversations_share_a_cell_but_no_session_or_context(self, monkeypatch):
        built, open_cell = [], Cell._open
        monkeypatch.setattr(Cell, "_open", lambda *args: built.append(open_cell(*args)))
        barrier = asyncio.Barrier(2)

        async def user() -> str:
            """Whose conversation this is."""
            await barrier.wait()
            return USER.get()

        chat = self.chat({"user": user}, timeout=20)

        async def converse(name):
            USER.set(name)
            first = script("print('mine' in globals()); mine = user()", session="s")
            return await chat.say(first, script("print(mine)", session="s"), conversation=name)

        async def all_three():
            both = await asyncio.gather(converse("ann"), converse("bob"))
            return *both, await chat.say(script("mine", session="s"), conversation="cy")

        ann, bob, [third] = asyncio.run(all_three())
        assert (ann, bob) == (["False\n", "ann\n"], ["False\n", "bob\n"])
        assert "NameError" in third and "first of its session" in third
        assert len(built) == 1

    def test_a_session_can_be_forked(self):
        calls = [
            script("x = 1", session="a"),
            script("x += 1; print(x)", session="b", fork_from="a"),
            script("print(x)", session="a"),
            script("1", session="c", fork_from="missing"),
        ]
        _, fork, parent, mistake = self.say({"price": price}, *calls)
        assert (fork, parent) == ("2\n", "1\n") and "missing" in mistake

    def test_old_conversations_do_not_keep_out_new_ones(self):
        chat = self.chat({"price": price}, max_sessions=2)
        for name in "abcd":
            texts = asyncio.run(chat.say(script("print(1)", session="s"), conversation=name))
            assert texts == ["1\n"]

    def test_cancelling_the_run_stops_the_script(self):
        async def cancel():
            started, stopped = asyncio.Event(), asyncio.Event()

            async def wait() -> None:
                """Never returns."""
                started.set()
                try:
                    await asyncio.Event().wait()
                finally:
                    stopped.set()

            chat = self.chat({"wait": wait, "ship": recorder("ship", made)})
            run = asyncio.create_task(chat.say(script(catching("wait()") + "ship('a')")))
            await started.wait()
            run.cancel()
            with pytest.raises(asyncio.CancelledError):
                await run
            await asyncio.wait_for(stopped.wait(), 20)

        made = []
        asyncio.run(cancel())
        assert made == []
