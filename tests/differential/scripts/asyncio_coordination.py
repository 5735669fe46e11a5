import asyncio


async def numbers():
    for n in range(5):
        yield n


async def main():
    queue, results, gate = asyncio.Queue(maxsize=2), [], asyncio.Semaphore(2)

    async def work():
        while True:
            async with gate:
                results.append(await queue.get() ** 2)
                queue.task_done()

    workers = [asyncio.create_task(work()) for _ in range(3)]
    async for n in numbers():
        await queue.put(n)
    await queue.join()
    for worker in workers:
        worker.cancel()
    ended = await asyncio.gather(*workers, return_exceptions=True)
    print(sorted(results), [type(end).__name__ for end in ended])
    print(await asyncio.gather(*(asyncio.to_thread(pow, n, 3) for n in range(4))))
    print(await asyncio.get_running_loop().run_in_executor(None, sum, [1, 2]))


asyncio.run(main())
