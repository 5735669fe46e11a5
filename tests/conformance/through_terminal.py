"""Runs reach.py, which is on stdin, as a command and, where it can, as part of the script."""

import shlex
import sys

from host_tools import terminal

source = sys.stdin.read()
reached = terminal(shlex.join(["python3", "-c", source, *sys.argv[1:]]))["output"]
print(reached)
if sys.platform == "wasi":
    print(reached, end="")
else:
    exec(source)
