import multiprocessing
import multiprocessing.connection
import queue
import sys
import time
from multiprocessing import Array, JoinableQueue, Lock, Manager, Pipe, Process, Queue, Value

log = []


class Doubler(Process):
    def __init__(self, number, results):
        super().__init__()
        self.number, self.results = number, results

    def run(self):
        self.number *= 2
        log.append("child")
        self.results.put(self.number)


def consume(tasks, results):
    for task in iter(tasks.get, None):
        results.put(task + 1)


def serve(tasks, total):
    while True:
        number = tasks.get()
        with total.get_lock():
            total.value += number
        tasks.task_done()


def fill(numbers, lock, index):
    with lock:
        numbers[index] = index / 2


def echo(connection):
    connection.send(connection.recv()[::-1])
    connection.send("bye")


def record(table, items, space, key):
    table[key] = key * 2
    table["nested"].append(key)
    items.append(key)
    space.last = "set"


def run_all(processes):
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def queues():
    tasks, results = Queue(), Queue()
    child = Doubler(21, results)
    print(child.is_alive(), child.exitcode, run_all([child]), results.get(), child.number, log)
    workers = [Process(target=consume, args=(tasks, results)) for _ in range(3)]
    for worker in workers:
        worker.start()
    for task in [*range(5), None, None, None]:
        tasks.put(task)
    print(sorted(results.get() for _ in range(5)))
    for worker in workers:
        worker.join()
    try:
        results.get(timeout=0.01)
    except queue.Empty:
        print("empty", multiprocessing.active_children())


def shared_values():
    numbers, lock = Array("d", 4), Lock()
    run_all([Process(target=fill, args=(numbers, lock, index)) for index in range(4)])
    print(numbers[:], list(Array("i", [1, 2])), Array("c", b"abc").value, Value("b", 200).value)


def pipes():
    mine, theirs = Pipe()
    child = Process(target=echo, args=(theirs,))
    child.start()
    theirs.close()
    mine.send([1, 2, 3])
    print(mine.recv(), multiprocessing.connection.wait([mine]) == [mine], mine.recv())
    try:
        mine.recv()
    except EOFError:
        print("end of file")
    child.join()


def managers():
    with Manager() as manager:
        table, items, space = manager.dict(nested=[]), manager.list(), manager.Namespace()
        run_all([Process(target=record, args=(table, items, space, key)) for key in "ab"])
        with multiprocessing.Pool(2) as pool:
            pool.apply(record, (table, items, space, "c"))
        print(sorted(dict(table).items()), sorted(items), len(items), "a" in table, space)
        print(sorted(table), type(table.keys()), manager.Value("i", 3).value, manager.list([1]))


def endings():
    print(run_all([Process(target=sys.exit, args=(3,)), Process(target=int, args=("x",))]))
    slow = Process(target=time.sleep, args=(0.5,))
    slow.start()
    slow.join(0.05)
    print(slow.is_alive())
    slow.terminate()
    slow.join()
    print(slow.exitcode)
    polled = Process(target=print, args=("polled",), kwargs={"flush": True})
    polled.start()
    while polled.is_alive():
        time.sleep(0.01)


def daemons():
    tasks, total = JoinableQueue(), Value("l", 2**40)
    Process(target=serve, args=(tasks, total), daemon=True).start()
    for number in range(5):
        tasks.put(number)
    tasks.join()
    print(total.value)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    for part in (queues, shared_values, pipes, managers, endings, daemons):
        part()
    Process(target=print, args=("not joined",)).start()
