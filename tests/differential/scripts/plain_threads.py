import queue
import threading

jobs, results = queue.Queue(), []


def consume():
    while True:
        results.append(jobs.get() * 2)
        jobs.task_done()


threading.Thread(target=consume, daemon=True).start()
for n in range(4):
    jobs.put(n)
jobs.join()
threads = [threading.Thread(target=results.append, args=(n,)) for n in (10, 11)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
print(sorted(results), [thread.is_alive() for thread in threads])
threading.Timer(0.05, print, ["the interpreter waits for this"]).start()
