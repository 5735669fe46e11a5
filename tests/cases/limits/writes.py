# files = {}
# [[run]]
# flags = "--write --max-writes 2"
# is = { status = "error", limit = "writes", "receipt/files_changed" = 2 }
# after = { 1 = "x", 2 = false }
from host_tools import write_file

for number in range(5):
    write_file(str(number), "x")
