# on = ["disk-limit"]
# [[run]]
# flags = "--disk 1MB"
# is = { status = "error", limit = "disk", output = "" }
from hermes_tools import write_file

write_file("big", "x" * 3_000_000)
print("carried on")
