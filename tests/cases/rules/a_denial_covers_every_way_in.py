# on = ["open"]
# files = { "a.txt" = "old", "d/b.txt" = "old", "helper.py" = "" }
# [[run]]
# flags = "--write --deny write_file -- open"
# is.status = "error"
# after = { "a.txt" = "old" }
# [[run]]
# flags = "--write --deny * -- remove"
# is.status = "error"
# after = { "a.txt" = "old", "d/b.txt" = "old", moved = false }
# [[run]]
# flags = "--write --undo=false --deny write_file -- open"
# is.status = "error"
# after = { "a.txt" = "old" }
# [[run]]
# flags = "--write --deny write_file -- patch"
# is.status = "error"
# has.error = "rule"
# after = { "a.txt" = "old" }
# [[run]]
# on = ["terminal"]
# flags = "--write --deny write_file -- terminal"
# is.status = "error"
# has.error = "rule"
# after = { "a.txt" = "old" }
# [[run]]
# flags = "--write --deny * -- scratch"
# [[run]]
# flags = "--write --deny read_file -- open"
# after = { "a.txt" = "new" }
import os
import sys
from pathlib import Path

import host_tools

# Importing a module of the workspace is no change to it.
__import__("helper")

{
    "open": lambda: Path("a.txt").write_text("new"),
    "remove": lambda: (os.rename("d", "moved"), os.remove("a.txt")),
    "patch": lambda: host_tools.patch("a.txt", "old", "new"),
    "terminal": lambda: host_tools.terminal("printf new >a.txt"),
    "scratch": lambda: Path("/tmp/a.txt").write_text(Path("a.txt").read_text()),
}[sys.argv[1]]()
