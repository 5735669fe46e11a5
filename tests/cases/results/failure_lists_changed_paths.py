# on = ["open"]
# files."a.txt" = "old"
# [[run]]
# flags = "--dry-run"
# on = ["confined"]
# is.status = "error"
# lacks = { warning = "already changed", hint = "Do not run" }
# [[run]]
# flags = "--write"
# is.status = "error"
# has.warning = "Paths that were already changed:\n  a.txt\n  new/b.txt"
# has.hint = "Do not run the whole script again"
from host_tools import write_file

with open("a.txt", "a") as file:
    file.write(" and new")
write_file("new/b.txt", "b")
raise ValueError("too late")
