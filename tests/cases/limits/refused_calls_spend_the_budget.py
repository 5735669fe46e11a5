# [[run]]
# flags = "--max-tool-calls 10"
# is = { status = "error", limit = "tool_calls", tool_calls_made = 0, output = "" }
# [[run]]
# is = { output = "done\n", "receipt/calls_refused" = 20 }
import contextlib

import host_tools

for name in ["no_such_tool", "read_file"] * 10:
    with contextlib.suppress(host_tools.ToolError):
        host_tools.call(name, {})
print("done")
