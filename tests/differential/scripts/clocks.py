import time
import timeit

wall, cpu = time.monotonic(), time.process_time()
time.sleep(0.02)
sum(range(200_000))
print(
    time.monotonic() - wall >= 0.02,
    0 <= cpu < time.process_time(),
    timeit.timeit("1", number=10) >= 0,
)
