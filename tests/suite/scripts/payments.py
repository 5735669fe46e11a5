"""Makes 50 payments that depend on chance, the clock and the order of replies, and notes each."""

import asyncio
import random
import sys
import time
import uuid

from host_tools import http_request

ledger, batch = sys.argv[1], uuid.uuid4().hex
with open("paid.txt") as earlier:
    lines_before = len(earlier.readlines())


def payment(number):
    return f"{number} {batch} {random.randrange(10**6)} {time.time_ns()} {lines_before}"


def note(text):
    with open("paid.txt", "a") as paid:
        paid.write(text + "\n")


async def pay(number):
    text = payment(number)
    await http_request.aio(ledger, method="POST", body=text)
    note(text)


async def pay_all(numbers):
    await asyncio.gather(*map(pay, numbers))


for first in range(0, 50, 10):
    for number in range(first, first + 5):
        text = payment(number)
        http_request(ledger, method="POST", body=text)
        note(text)
    asyncio.run(pay_all(range(first + 5, first + 10)))
print("all paid")
