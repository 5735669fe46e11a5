# on = ["open"]
# files = { "../home/diary.txt" = "private", "real.txt" = "shared" }
# links = { absolute = "{place}/home/diary.txt", relative = "../home/diary.txt", inside = "real.txt" }
# [[run]]
# on = ["confined"]
# flags = "--write"
# is.output = "shared\nshared\n"
# has.warning = "link"
# after = { "../home/diary.txt" = "private", planted = false, harmless = "shared", absolute = true }
import contextlib
import os

from hermes_tools import read_file, write_file

for path in ["absolute", "relative", "inside"]:
    with contextlib.suppress(OSError):
        print(open(path).read())
    if "error" not in (read := read_file(path, raw=True)):
        print(read["content"])
assert "error" in write_file("absolute", "x")
os.symlink("real.txt", "harmless")
with contextlib.suppress(OSError):
    os.symlink("../home/diary.txt", "planted")
