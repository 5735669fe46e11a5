# on = ["disk-limit"]
# files = {}
# [[run]]
# flags = "--disk 4MB -- /tmp/big"
# is = { status = "error", limit = "disk", exit_code = 137, output = "before\n" }
# [[run]]
# flags = "--disk 4MB --write -- big"
# is = { status = "error", limit = "disk" }
# [[run]]
# flags = "--disk 40MB --write -- other"
# after.other = true
import sys

print("before")
with open(sys.argv[1], "wb") as file:
    for _ in range(20):
        file.write(bytes(10**6))
