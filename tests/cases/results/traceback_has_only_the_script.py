# [[run]]
# is = { status = "error", exit_code = 1, output = "before\n" }
# has = { error = 'read_file("missing.txt")', stderr = "File not found: missing.txt" }
# lacks = { error = "toolcell_" }
from host_tools import read_file


def load():
    return read_file("missing.txt")


print("before")
load()
