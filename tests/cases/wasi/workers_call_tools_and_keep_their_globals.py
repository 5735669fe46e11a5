# on = ["open", "wasi"]
# [files]
# "counting.py" = "calls = []\n"
# [[run]]
# is = { output = "['a', 'b', 'c', 'd'] [] parent\n", tool_calls_made = 4 }
# lacks.hint = "wasi"
import multiprocessing

import counting

from host_tools import read_file

owner = "parent"


def work(name):
    global owner
    owner = name
    counting.calls.append(name)
    # The other workers take their turns while this one waits.
    read_file("counting.py")
    return owner


with multiprocessing.Pool(4) as pool:
    print(pool.map(work, "abcd"), counting.calls, owner)
