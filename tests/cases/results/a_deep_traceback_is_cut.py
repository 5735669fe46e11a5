# on = ["python-3.14"]
# [[run]]
# is = { status = "error", exit_code = 1 }
# has = { error = "frames in the middle are not shown", stderr = "RecursionError" }
import sys


def descend():
    descend()


sys.setrecursionlimit(100_000)
descend()
