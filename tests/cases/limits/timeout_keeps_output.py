# [[run]]
# flags = "--timeout 2s -- sleep"
# is = { status = "timeout", limit = "time", exit_code = 124, output = "step 1\nno newline" }
# [[run]]
# flags = "--timeout 2s -- spin"
# is = { status = "timeout", limit = "time", output = "step 1\nno newline" }
# [[run]]
# flags = "--timeout 2s -- regex"
# is = { status = "timeout", limit = "time", output = "step 1\nno newline" }
# [[run]]
# flags = "-- nothing"
# is.output = "step 1\nno newline"
import re
import sys
import time

print("step 1")
print("no newline", end="")
if sys.argv[1] == "sleep":
    time.sleep(600)
if sys.argv[1] == "regex":
    re.match(r"(a+)+$", "a" * 64 + "b")
while sys.argv[1] == "spin":
    pass
