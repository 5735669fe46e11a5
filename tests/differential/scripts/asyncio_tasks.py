import asyncio


async def after(delay, value):
    await asyncio.sleep(delay)
    return value


async def main():
    print(await asyncio.gather(after(0.02, "slow"), after(0, "quick")))
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(after(0.001, n)) for n in range(3)]
    print([task.result() for task in tasks])
    try:
        await asyncio.wait_for(after(60, "never"), 0.01)
    except TimeoutError:
        print("timed out")


asyncio.run(main())
print(asyncio.run(after(0, "a second loop")))
