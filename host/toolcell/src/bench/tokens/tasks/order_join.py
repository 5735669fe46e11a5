"""Join what two tools return."""

from random import Random
from typing import Any

from token_task import Moves, Task, call, naming, script


def build(items: int, rng: Random) -> Task:
    customers = {
        f"C{number}": {
            "id": f"C{number}",
            "name": f"Customer {number}",
            "email": f"customer{number}@example.com",
            "country": rng.choice(["DE", "FR", "JP", "US"]) if number else "DE",
            "tier": rng.choice(["free", "pro", "enterprise"]),
        }
        for number in range(max(1, items // 2))
    }
    orders: list[dict[str, Any]] = [
        {
            "id": f"O{number}",
            "customer_id": rng.choice(list(customers)) if number else "C0",
            "status": rng.choice(["open", "shipped"]) if number else "open",
            "total": rng.randint(10, 900),
            "placed": f"2026-03-{rng.randint(1, 28):02}",
        }
        for number in range(items)
    ]

    def list_orders(status: str = "any") -> Any:
        """Orders (open, shipped or any), as a list of {id, customer_id, status, total, placed}."""
        return [order for order in orders if status in ("any", order["status"])]

    def get_customer(id: str) -> Any:
        """A customer, as {id, name, email, country, tier}. The country is an ISO code."""
        return customers[id]

    total = sum(
        order["total"]
        for order in orders
        if order["status"] == "open" and customers[order["customer_id"]]["country"] == "DE"
    )
    return Task(
        "What is the total of the open orders of customers in Germany?",
        check=naming([total]),
        tools={"list_orders": list_orders, "get_customer": get_customer},
        data=[customers, orders],
        direct=lambda: join(),
        expert=lambda: join(status="open"),
        code=code,
    )


def join(**filters: str) -> Moves:
    [orders] = yield [call("list_orders", **filters)]
    orders = [order for order in orders if order["status"] == "open"]
    ids = sorted({order["customer_id"] for order in orders})
    customers = yield [call("get_customer", id=id) for id in ids]
    german = {customer["id"] for customer in customers if customer["country"] == "DE"}
    total = sum(order["total"] for order in orders if order["customer_id"] in german)
    return f"The total is {total}."


def code() -> Moves:
    [printed] = yield script("""
from host_tools import get_customer, list_orders
orders = list_orders(status="open")
country = {id: get_customer(id)["country"] for id in {o["customer_id"] for o in orders}}
print(sum(o["total"] for o in orders if country[o["customer_id"]] == "DE"))
""")
    return f"The total is {printed.strip()}."
