# on = ["open", "wasi"]
# files = {}
# [[run]]
# flags = "--write"
# is.output = "3\n"
# [[run]]
# flags = "--write"
# is.output = "6\n"
import random
import sqlite3
import uuid

(number,) = sqlite3.connect(":memory:").execute("select random()").fetchone()
with open("drawn", "a") as file:
    print(random.random(), uuid.uuid4(), number, file=file)
print(len(set(open("drawn").read().split())))
