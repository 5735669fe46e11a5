import asyncio
import itertools
import multiprocessing
import multiprocessing.dummy
import os
import random
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from multiprocessing.pool import ThreadPool

seen = []
counter = 0
offset = 0


class Farewell:
    def __del__(self):
        print("finalised")


def square(number):
    return number * number


def shifted(number):
    return number + offset


def set_offset(number):
    global offset
    offset = number


def meddle(items):
    global counter
    counter += 1
    seen.append(items)
    items.append("worker")
    random.seed(0)
    return items


def invert(number):
    return 1 / number


def identity():
    return os.getpid(), multiprocessing.current_process().name, multiprocessing.parent_process().pid


def outcome(call):
    try:
        return call()
    except Exception as error:
        return type(error).__name__


def pool_methods():
    with multiprocessing.Pool(3) as pool:
        print(pool.map(square, range(20)), pool.map(square, []), pool.map(square, iter([2]), 5))
        print(pool.starmap(pow, [(2, 3), (3, 2)]), pool.apply(int, ("ff",), {"base": 16}))
        print(list(pool.imap(square, range(7), 3)), sorted(pool.imap_unordered(square, range(7))))
        print(
            pool.map_async(partial(pow, 2), range(5)).get(20),
            pool.starmap_async(max, [(1, 2)]).get(),
        )
        pid, name, parent = pool.apply(identity)
        print(pid != os.getpid(), "PoolWorker-" in name, parent == os.getpid())
    print(outcome(lambda: pool.map(square, [1])))

    pool = multiprocessing.Pool(2)
    results, errors = [], []
    for number in (4, 0):
        pool.apply_async(invert, (number,), callback=results.append, error_callback=errors.append)
    print(outcome(pool.join))
    pool.close()
    pool.join()
    print(results, errors)

    with multiprocessing.Pool(2) as pool:
        print(next(found for found in pool.imap(square, itertools.count()) if found > 50))


def isolation():
    random.seed(7)
    mine = ["parent"]
    with multiprocessing.Pool(2, set_offset, (100,)) as pool:
        print(pool.apply(meddle, (mine,)), pool.map(shifted, [1, 2]))
    print(mine, seen, counter, offset, random.random())
    with multiprocessing.Pool(1, maxtasksperchild=1) as pool:
        print(len({pool.apply(identity)[0] for _ in range(3)}))


def failures():
    with multiprocessing.Pool(2) as pool:
        print(outcome(lambda: pool.map(lambda number: number, [1])))
        print(outcome(lambda: pool.apply(square, (multiprocessing.Lock(),))))
        try:
            pool.map(invert, [1, 0])
        except ZeroDivisionError as error:
            print(error, "in invert" in str(error.__cause__))
        results = pool.imap(invert, [1, 0, 2])
        print([outcome(partial(next, results)) for _ in range(4)])
        slow = pool.apply_async(time.sleep, (0.3,))
        print(outcome(lambda: slow.get(0.05)), slow.get(), slow.ready(), slow.successful())
    print(outcome(lambda: multiprocessing.Pool(0)))


async def from_asyncio():
    with ProcessPoolExecutor() as executor:
        return await asyncio.get_running_loop().run_in_executor(executor, square, 12)


def executors():
    with ProcessPoolExecutor(2, initializer=set_offset, initargs=(5,)) as executor:
        print(list(executor.map(pow, [2, 3, 4], [2, 2, 2], chunksize=2)))
        futures = [executor.submit(shifted, number) for number in range(4)]
        print(sorted(future.result() for future in as_completed(futures)), offset)
        print(repr(executor.submit(invert, 0).exception()))
        print(outcome(partial(executor.submit(time.sleep, 0.3).result, 0.05)))
    print(outcome(lambda: executor.submit(square, 1)))
    with ProcessPoolExecutor(1, initializer=invert, initargs=(0,)) as executor:
        print(isinstance(executor.submit(square, 1).exception(), BrokenProcessPool))
    print(asyncio.run(from_asyncio()))


def other_pools():
    for method in ("spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(method, pool.map(square, [3]))
    for make in (ThreadPool, multiprocessing.dummy.Pool):
        with make(2) as pool:
            print(pool.map(lambda item: seen.append(item) or item, "ab"), sorted(seen))
    print(multiprocessing.cpu_count() >= 1)


if __name__ == "__main__":
    for part in (pool_methods, isolation, failures, executors, other_pools):
        part()
    farewell = Farewell()
