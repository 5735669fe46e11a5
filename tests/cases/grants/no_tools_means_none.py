# files."a.txt" = "x"
# [[run]]
# flags = "--tools ''"
# is = { output = "False False\n", tool_calls_made = 0, "receipt/calls_refused" = 2 }
# [[run]]
# flags = "--tools read_file"
# is.output = "True False\n"
from hermes_tools import read_file, terminal

print("error" not in read_file("a.txt"), terminal("echo reached")["output"] == "reached")
