"""Match invoices with a bank statement, by a new script and by one that was saved as a skill."""

import csv
import re
from collections import Counter
from random import Random

from token_task import Moves, Task, call, naming, script, system, write

REFERENCES = ["Invoice INV-{}", "inv {} thank you", "Payment for INV{}"]
FUNCTION = r"""
import csv, re
from collections import Counter
from decimal import Decimal

def unpaid(invoices, statement):
    paid = Counter()
    for row in csv.DictReader(open(statement), delimiter=";"):
        if number := re.search(r"inv[- ]?(\d+)", row["Reference"], re.I):
            amount = Decimal(row["Amount"].replace(".", "").replace(",", "."))
            paid[f"INV-{number[1]}"] += amount
    rows = csv.DictReader(open(invoices))
    return [row["id"] for row in rows if paid[row["id"]] < Decimal(row["total"])]
"""
USE = 'print(*unpaid("invoices.csv", "statement.csv"))'
SKILL = """\
---
name: reconcile
description: Find the invoices that a bank statement does not pay in full.
---
`host_skills.reconcile.bank.unpaid(invoices, statement)` takes two paths, and returns the ids.
"""


def build(items: int, rng: Random) -> Task:
    numbers = range(1000, 1000 + items)
    unpaid = rng.sample(numbers, max(1, items // 20))
    invoices, statement = ["id,customer,total"], ["Date;Reference;Amount"]
    for number in numbers:
        cents = rng.randint(5_000, 400_000)
        invoices.append(f"INV-{number},Customer {rng.randrange(40)},{cents / 100:.2f}")
        paid = cents // 2 if number in unpaid else cents
        amount = f"{paid / 100:,.2f}".translate(str.maketrans(",.", ".,"))
        reference = REFERENCES[number % len(REFERENCES)].format(number)
        statement.append(f"{rng.randint(1, 28):02}.03.2026;{reference};{amount}")
    write("invoices.csv", "\n".join(invoices) + "\n")
    write("statement.csv", "\n".join(statement) + "\n")
    return Task(
        "Which invoices in invoices.csv does statement.csv not pay in full? Name only those.",
        check=naming((f"INV-{n}" for n in unpaid), among=(f"INV-{n}" for n in numbers)),
        built_in=["read_file"],
        direct=direct,
        code=code,
        skills={"reconcile/SKILL.md": SKILL, "reconcile/scripts/bank.py": FUNCTION},
        skill=skill,
    )


def direct() -> Moves:
    files = yield [call("read_file", path=path) for path in ["invoices.csv", "statement.csv"]]
    invoices, statement = (file["content"].splitlines() for file in files)
    paid: Counter[str] = Counter()
    for row in csv.DictReader(statement, delimiter=";"):
        paid["INV-" + re.sub(r"\D", "", row["Reference"])] += cents(row["Amount"])
    rows = csv.DictReader(invoices)
    return ", ".join(row["id"] for row in rows if paid[row["id"]] < cents(row["total"]))


def cents(amount: str) -> int:
    return int(re.sub(r"\D", "", amount))


def code() -> Moves:
    yield script("""
for path in "invoices.csv", "statement.csv":
    print(*open(path).readlines()[:5])
""")
    [printed] = yield script(FUNCTION + USE)
    return ", ".join(printed.split())


def skill() -> Moves:
    if "unpaid(invoices, statement)" not in "".join(system):
        yield [call("skill_view", name="reconcile")]
    [printed] = yield script(f"from host_skills.reconcile.bank import unpaid\n{USE}")
    return ", ".join(printed.split())
