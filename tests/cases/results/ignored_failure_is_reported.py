# [[run]]
# is = { output = "0\n", "receipt/calls_failed" = 1 }
# has.warning = "missing.txt"
from hermes_tools import read_file

print(len(read_file("missing.txt")["content"]))
