"""Use one tool of many. The items are tools."""

import itertools
import re
from collections.abc import Callable
from random import Random
from typing import Any

from token_task import Moves, Task, call, naming, offered, script

SYSTEMS = "billing crm desk docs fleet hr mail shop stock wiki".split()
VERBS = "get list create update archive".split()
NOUNS = """invoice account address asset budget comment contact contract event folder group label
message note project report schedule shipment task vendor""".split()
WANTED = "billing.get_invoice"


def build(items: int, rng: Random) -> Task:
    records = {f"R-{number}": rng.randint(100, 9999) for number in range(4200, 4220)}

    def tool(system: str, verb: str, noun: str) -> Callable[..., Any]:
        def function(id: str, include_history: bool = False) -> Any:
            return {"id": id, "kind": noun, "amount": records[id]}

        function.__doc__ = f"{verb.title()} the {noun} with this id in {system}: {{id, amount}}."
        return function

    tools = {}
    for number, (noun, verb, system) in zip(
        range(items), itertools.cycle(itertools.product(NOUNS, VERBS, SYSTEMS))
    ):
        edition = number // (len(NOUNS) * len(VERBS) * len(SYSTEMS)) or ""
        tools[f"{system}{edition}.{verb}_{noun}"] = tool(system, verb, noun)
    return Task(
        "What is the amount of the billing invoice R-4211?",
        check=naming([records["R-4211"]]),
        tools=tools,
        data=[function.__doc__ for function in tools.values()],
        direct=direct,
        code=code,
    )


def direct() -> Moves:
    if "search_tools" in offered:
        [hits] = yield [call("search_tools", query="get billing invoice")]
        [invoice] = yield [call("call_tool", name=hits[0]["name"], arguments={"id": "R-4211"})]
    else:
        [invoice] = yield [call(WANTED, id="R-4211")]
    return f"The amount is {invoice['amount']}."


def code() -> Moves:
    name = WANTED
    if name not in offered["execute_code"]:
        [hits] = yield script('import host_tools\nprint(host_tools.search("get billing invoice"))')
        name = re.findall(r"'name': '(.*?)'", hits)[0]
    [printed] = yield script(f"""
from host_tools import {name.split(".")[0]}
print({name}("R-4211")["amount"])
""")
    return f"The amount is {printed.strip()}."
