"""A task of your own: toolcell bench tokens examples/token_task_stock.py"""

from random import Random
from typing import Any

from token_task import Moves, Task, call, naming, script


def build(items: int, rng: Random) -> Task:
    units = {f"sku-{number}": rng.randint(1, 50) if number % 10 else 0 for number in range(items)}

    def list_products() -> list[str]:
        """The ids of all products."""
        return list(units)

    def stock(id: str) -> dict[str, Any]:
        """A product's stock, as {id, units}."""
        return {"id": id, "units": units[id]}

    return Task(
        "Which products are sold out? Name only those.",
        check=naming([id for id in units if not units[id]], among=units),
        tools={"list_products": list_products, "stock": stock},
        data=units,
        direct=direct,
        code=code,
    )


def direct() -> Moves:
    [ids] = yield [call("list_products")]
    stocks = yield [call("stock", id=id) for id in ids]
    return ", ".join(it["id"] for it in stocks if not it["units"])


def code() -> Moves:
    [printed] = yield script("""
from host_tools import list_products, stock
print(*(id for id in list_products() if not stock(id)["units"]))
""")
    return str(printed)
