# on = ["!open"]
# files."a.txt" = "there"
# [[run]]
# is = { status = "error", output = "there\n" }
# has.warning = "use the file tools"
from host_tools import read_file

print(read_file("a.txt")["content"])
open("a.txt")
