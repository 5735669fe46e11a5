import sys
import time

from host_tools import echo

count = int(sys.argv[1])
started = time.perf_counter()
for number in range(count):
    assert echo(value=number) == number
print(time.perf_counter() - started)
