# on = ["terminal", "process-limit"]
# [[run]]
# flags = "--max-processes 12 -- processes"
# is = { status = "error", limit = "processes", exit_code = 137 }
# [[run]]
# flags = "-- processes"
# [[run]]
# flags = "--cpu-time 1s -- cpu"
# is = { status = "timeout", limit = "cpu" }
# [[run]]
# flags = "--memory 100MB -- memory"
# is = { status = "error", limit = "memory" }
import sys

from host_tools import terminal

hold = "python3 -c 'import time; x = bytes([1]) * 50_000_000; time.sleep(600)'"
commands = {
    "processes": "for n in $(seq 30); do sleep 1 & done; wait",
    "cpu": "while :; do sh -c 'seq 200000 >/dev/null'; done",
    "memory": f"for n in 1 2 3 4; do {hold} & done; wait",
}
terminal(commands[sys.argv[1]])
