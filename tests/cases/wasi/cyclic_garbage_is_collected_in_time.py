# on = ["wasi"]
# [[run]]
# flags = "--memory 256MB"
# is.output = "50\n"
from collections import deque

long_lived = [{"number": number} for number in range(100_000)]
latest = deque(maxlen=50)
for _ in range(20_000):
    cycle = [bytearray(200_000)]
    cycle.append(cycle)
    latest.append(cycle)
print(len(latest))
