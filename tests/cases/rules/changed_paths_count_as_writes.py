# on = ["open"]
# files = { "a.txt" = "old" }
# [[run]]
# flags = "--write --max-writes 0 -- a.txt"
# is = { status = "error", limit = "writes" }
# after = { "a.txt" = "old" }
# [[run]]
# flags = "--write --undo=false --max-writes 2 -- b c d"
# is = { status = "error", limit = "writes" }
# after = { d = false }
# [[run]]
# flags = "--write --max-writes 2 -- a.txt tool"
# after = { "a.txt" = "new", "made/by/tool" = "new" }
import os
import sys
from pathlib import Path

from host_tools import write_file

for name in sys.argv[1:]:
    if name == "tool":
        write_file("made/by/tool", "new")
    else:
        # A file that is saved by way of another is still one path.
        Path("draft").write_text("new")
        os.replace("draft", name)
