"""One call with a small result."""

from random import Random
from typing import Any

from token_task import Moves, Task, call, naming, script

STATES = ["packed", "shipped", "delivered"]


def build(items: int, rng: Random) -> Task:
    orders = {"A-1042": {"id": "A-1042", "status": rng.choice(STATES), "total": 59}}

    def get_order(id: str) -> Any:
        """An order, as {id, status, total}."""
        return orders[id]

    return Task(
        "What is the status of the order A-1042?",
        check=naming([orders["A-1042"]["status"]], among=STATES),
        tools={"get_order": get_order},
        data=orders,
        scales=False,
        direct=direct,
        code=code,
    )


def direct() -> Moves:
    [order] = yield [call("get_order", id="A-1042")]
    return f"It is {order['status']}."


def code() -> Moves:
    [printed] = yield script("""
from host_tools import get_order
print(get_order("A-1042")["status"])
""")
    return f"It is {printed.strip()}."
