"""Add up one table, whose columns the prompt does not give. The items are rows."""

import csv
from collections import Counter
from collections.abc import Iterable
from random import Random

from token_task import Moves, Task, call, naming, script, write

REGIONS = ["North", "South", "East", "West"]


def build(items: int, rng: Random) -> Task:
    lines = ["date,region,product,units,unit_price"] + [
        f"2026-03-{rng.randint(1, 28):02},{rng.choice(REGIONS)},P{rng.randrange(40)},"
        f"{rng.randint(1, 30)},{rng.randint(5, 200)}"
        for _ in range(items)
    ]
    write("sales.csv", "\n".join(lines) + "\n")
    return Task(
        "Which region has the most revenue in sales.csv, and how much?",
        check=naming(best(lines)),
        built_in=["read_file"],
        direct=direct,
        code=code,
    )


def best(lines: Iterable[str]) -> tuple[str, int]:
    revenue: Counter[str] = Counter()
    for row in csv.DictReader(lines):
        revenue[row["region"]] += int(row["units"]) * int(row["unit_price"])
    return revenue.most_common(1)[0]


def direct() -> Moves:
    [table] = yield [call("read_file", path="sales.csv")]
    return "{}, with {}.".format(*best(table["content"].splitlines()))


def code() -> Moves:
    yield script('print(*open("sales.csv").readlines()[:3])')
    [printed] = yield script("""
import csv
from collections import Counter
revenue = Counter()
for row in csv.DictReader(open("sales.csv")):
    revenue[row["region"]] += int(row["units"]) * int(row["unit_price"])
print(*revenue.most_common(1)[0])
""")
    return "{}, with {}.".format(*printed.split())
