# on = ["terminal"]
# [[run]]
# is.output = "['0', '1', '2', '3', '4', '5', '6', '7']\n"
from concurrent.futures import ThreadPoolExecutor

from hermes_tools import terminal


def meet(n):
    """Returns only once all eight are running."""
    wait = "until [ $(ls | wc -l) = 8 ]; do sleep .05; done"
    return terminal(f"touch {n}; {wait}; echo {n}", timeout=60)["output"]


with ThreadPoolExecutor(8) as pool:
    print(list(pool.map(meet, range(8))))
