"""Follows the docs of 0.1.0 for the Python package. Run it in an empty folder."""

import asyncio
from pathlib import Path

from toolcell import Cell, Tool

invoices: list[str] = []


def price(product: str) -> int:
    """The price of a product, in cents."""
    return {"tea": 350, "cake": 425}[product]


async def send_invoice(to: str, *, idempotency_key: str) -> str:
    """Sends an invoice."""
    assert idempotency_key
    invoices.append(to)
    return "sent"


Path("data").mkdir()
Path("data/notes.txt").write_text("before\n")
tools = [Tool(price, read_only=True), Tool(send_invoice, approval=True)]

with Cell(tools=tools, workspace="data", write=True, timeout=30, home="own-home") as cell:
    result = cell.run("from host_tools import price; print(price('tea') + price('cake'))")
    assert (result.status, result.output, str(result)) == ("success", "775\n", "775\n")
    assert result.tool_calls_made == 2 and result.receipt["calls_failed"] == 0

    echo = "import sys; print(input(), sys.argv[1])"
    assert asyncio.run(cell.arun(echo, input="a", args=["b"])).output == "a b\n"
    assert "ZeroDivisionError" in str(cell.run("1 / 0").error)
    assert cell.run("while True: pass", timeout=0.2).status == "timeout"

    cell.run("total = 41", session="chat")
    assert cell.run("print(total + 1)", session="chat").output == "42\n"
    assert cell.run("print(total)", session="chat", reset=True).status == "error"

    assert cell.tool_definition("openai")["function"]["name"] == "execute_code"
    assert cell.tool_definition("openai-responses")["name"] == "execute_code"
    assert "code" in cell.tool_definition("anthropic")["input_schema"]["properties"]

    edit = cell.run("open('notes.txt', 'w').write('after\\n')")
    assert cell.show(edit.run_id)["files"] == ["notes.txt"]
    assert "-before\n+after\n" in cell.diff(edit.run_id)
    assert cell.undo(edit.run_id, keep_edits=False)["not_undone"] == []
    assert Path("data/notes.txt").read_text() == "before\n"

    pending = cell.run("from host_tools import send_invoice; print(send_invoice('ada'))")
    assert pending.status == "pending_approval" and pending.approval and not invoices
    cell.answer(pending.approval, True)
    assert cell.resume(pending.run_id).output == "sent\n"

with Cell(tools, approve=lambda call: call["arguments"]["to"] == "bob", home="own-home") as cell:
    result = cell.run("from host_tools import *; send_invoice('bob'); send_invoice('eve')")
    assert result.status == "error" and invoices == ["ada", "bob"]

try:
    Cell(memory="lots")
except ValueError:
    print("the Python package works")
