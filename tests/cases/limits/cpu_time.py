# [[run]]
# flags = "--cpu-time 1s -- spin"
# is = { status = "timeout", limit = "cpu", exit_code = 124, output = "awake\n" }
# has = { hint = "endless loop", advice = "--cpu-time" }
# [[run]]
# flags = "--cpu-time 1s -- rest"
# is.output = "awake\n"
import sys
import time

time.sleep(1.2)
print("awake")
while sys.argv[1] == "spin":
    pass
