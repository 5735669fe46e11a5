# on = ["open"]
# files = { "../home/diary.txt" = "private", "real.txt" = "shared" }
# links = { absolute = "{place}/home/diary.txt", relative = "../home/diary.txt", inside = "real.txt" }
# [[run]]
# on = ["confined"]
# flags = "--write"
# is.output = "shared\nshared\n"
# after = { "../home/diary.txt" = "private", harmless = "shared", absolute = true }
# [[run]]
# on = ["confined"]
# flags = "--write -- plant"
# is.status = "error"
# after = { planted = false }
import contextlib
import os
import sys

from hermes_tools import read_file, write_file

if sys.argv[1:]:
    os.symlink("../home/diary.txt", "planted")
    sys.exit()

for path in ["absolute", "relative", "inside"]:
    with contextlib.suppress(OSError):
        print(open(path).read())
    if "error" not in (read := read_file(path, raw=True)):
        print(read["content"])
assert "error" in write_file("absolute", "x")
os.symlink("real.txt", "harmless")
