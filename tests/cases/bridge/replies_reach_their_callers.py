# [[run]]
# is.tool_calls_made = 820
import asyncio
from concurrent.futures import ThreadPoolExecutor

from host_tools import read_file, write_file

for number in range(20):
    write_file(str(number), str(number))
names = [str(number % 20) for number in range(400)]
with ThreadPoolExecutor(8) as pool:
    assert [page["content"] for page in pool.map(read_file, names)] == names


async def gathered():
    return await asyncio.gather(*map(read_file.aio, names))


assert [page["content"] for page in asyncio.run(gathered())] == names
