import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed, wait

local, lock, seen = threading.local(), threading.Lock(), []


def invert(n):
    with lock:
        seen.append((n, local.tag, threading.current_thread().name.startswith("worker_")))
    return 1 / n


with ThreadPoolExecutor(3, "worker", initializer=lambda: setattr(local, "tag", "ready")) as pool:
    print(list(pool.map(invert, [1, 2, 4])))
    futures = [pool.submit(invert, n) for n in (0, 5)]
    print(sorted(repr(future.exception()) for future in as_completed(futures)))
    print(len(wait([pool.submit(time.sleep, 0.01) for _ in range(4)]).done))
    polled = pool.submit(str, 7)
    while not polled.done():
        time.sleep(0.001)
    print(polled.result())
print(sorted(seen), hasattr(local, "tag"))
