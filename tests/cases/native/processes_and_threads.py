# on = ["native"]
# [[run]]
# is.output = "child\nCHILD\n[0, 1, 4]\n"
import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

from host_tools import read_file, write_file


def square(n):
    return n * n


subprocess.run([sys.executable, "-c", "print('child')"], check=True)
print(subprocess.check_output("echo child | tr a-z A-Z", shell=True, text=True), end="")
with ProcessPoolExecutor(2) as pool:
    print(list(pool.map(square, range(3))))

wrong = []


def read_own(name):
    async def gathered():
        return await asyncio.gather(*(read_file.aio(name) for _ in range(50)))

    write_file(name, name)
    pages = [read_file(name) for _ in range(50)] + asyncio.run(gathered())
    wrong.append(sum(page["content"] != name for page in pages))


threads = [threading.Thread(target=read_own, args=(str(n),)) for n in range(6)]
for step in (threading.Thread.start, threading.Thread.join):
    list(map(step, threads))
assert wrong == [0] * 6, wrong
