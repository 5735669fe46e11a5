"""Follow a cursor through pages, which no model can fetch side by side."""

from random import Random
from typing import Any

from token_task import Moves, Task, call, naming, script

TITLES = ["Cannot log in", "Invoice is wrong", "Export times out", "Feature request: dark mode"]


def build(items: int, rng: Random) -> Task:
    tickets = [
        {
            "id": f"T{number}",
            "title": rng.choice(TITLES),
            "priority": rng.choice(["low", "normal", "urgent"]) if number else "urgent",
            "assignee": rng.choice([None, "support-1", "support-2"]) if number else None,
            "opened": f"2026-03-{rng.randint(1, 28):02}",
        }
        for number in range(items)
    ]
    cursors = ["", *(f"{rng.getrandbits(48):012x}" for _ in tickets)]

    def list_tickets(cursor: str = "", limit: int = 20) -> Any:
        """Up to 100 tickets: {tickets: [{id, title, priority, assignee, opened}], next_cursor}."""
        start = cursors.index(cursor)
        end = start + min(limit, 100)
        return {"tickets": tickets[start:end], "next_cursor": cursors[end] if end < items else None}

    return Task(
        "How many tickets have the priority urgent and no assignee?",
        check=naming([count(tickets)]),
        tools={"list_tickets": list_tickets},
        data=tickets,
        direct=lambda: turn_pages(),
        expert=lambda: turn_pages(limit=100),
        code=code,
    )


def count(tickets: list[dict[str, Any]]) -> int:
    return sum(ticket["priority"] == "urgent" and not ticket["assignee"] for ticket in tickets)


def turn_pages(**options: Any) -> Moves:
    tickets = []
    while True:
        [page] = yield [call("list_tickets", **options)]
        tickets += page["tickets"]
        if not page["next_cursor"]:
            return f"{count(tickets)} tickets."
        options = {**options, "cursor": page["next_cursor"]}


def code() -> Moves:
    [printed] = yield script("""
from host_tools import list_tickets
count, cursor = 0, ""
while cursor is not None:
    page = list_tickets(cursor=cursor, limit=100)
    count += sum(t["priority"] == "urgent" and not t["assignee"] for t in page["tickets"])
    cursor = page["next_cursor"]
print(count)
""")
    return f"{printed.strip()} tickets."
