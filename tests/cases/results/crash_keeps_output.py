# [[run]]
# is = { status = "error", exit_code = 134, output = "before\n" }
# has.error = "crashed"
import os

print("before")
os.abort()
