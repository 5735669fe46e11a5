"""Hands the script's process, with its streams and limits, to a command."""

import os
import signal
import sys

for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(ignored_by_python, signal.SIG_DFL)
shell = "bash" if os.path.exists("/bin/bash") else "sh"
words = sys.argv[1:]
arguments = words if len(words) == 1 else ['"$@"', shell, *words]
os.execv(f"/bin/{shell}", [shell, "-c", *arguments])
