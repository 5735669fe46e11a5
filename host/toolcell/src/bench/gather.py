import asyncio
import sys

from host_tools import nap


async def main() -> None:
    await asyncio.gather(*(nap.aio() for _ in range(int(sys.argv[1]))))


asyncio.run(main())
