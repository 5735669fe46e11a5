# [[run]]
# is = { tool_calls_made = 0, output = "survived\n" }
import os

import host_tools
from host_tools import read_file

loop = []
loop.append(loop)
for call, expected in [
    (lambda: read_file(type(os)), "not JSON"),
    (lambda: read_file(loop), "nested too deeply"),
    (lambda: read_file("\ud800"), "cannot send"),
    (lambda: read_file("a", limit=float("nan")), "cannot send"),
    (lambda: read_file("x" * 40_000_000), "the limit is"),
    (lambda: read_file(5), "path"),
    (lambda: read_file("a", limt=1), "limit"),
    (lambda: host_tools.call("read_fil", {}), "read_file"),
]:
    try:
        call()
    except host_tools.ToolError as error:
        assert expected in str(error), error
    else:
        raise AssertionError(expected)
print("survived")
