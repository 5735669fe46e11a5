# [[run]]
# flags = "-- exit"
# is = { status = "error", exit_code = 3, output = "out\n", stderr = "err\n" }
# has.error = "Script exited with code 3"
# [[run]]
# flags = "-- at-once"
# is = { status = "error", exit_code = 4, output = "out\n" }
import os
import sys

print("out")
print("err", file=sys.stderr)
sys.exit(3) if sys.argv[1] == "exit" else os._exit(4)
