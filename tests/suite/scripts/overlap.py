import asyncio
from concurrent.futures import ThreadPoolExecutor

from host_tools import meet


async def main():
    print(await asyncio.gather(*(meet.aio(number) for number in range(8))))
    with ThreadPoolExecutor(8) as pool:
        asyncio.get_running_loop().set_default_executor(pool)
        print(await asyncio.gather(*(asyncio.to_thread(meet, number) for number in range(8))))


asyncio.run(main())
with ThreadPoolExecutor(8) as pool:
    print(list(pool.map(meet, range(8))))
