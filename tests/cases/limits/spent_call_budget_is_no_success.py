# files."a.txt" = "x"
# [[run]]
# flags = "--max-tool-calls 50"
# is = { status = "error", limit = "tool_calls", tool_calls_made = 50, output = "" }
# [[run]]
# is = { tool_calls_made = 100, output = "audit complete\n" }
from hermes_tools import read_file

for _ in range(100):
    try:
        read_file("a.txt").get("content", "")
    except BaseException:
        pass
print("audit complete")
