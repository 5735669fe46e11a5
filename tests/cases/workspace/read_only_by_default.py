# on = ["open"]
# files = { "a.txt" = "old", "b.txt" = "old" }
# [[run]]
# on = ["confined"]
# is.output = "refused refused\n"
# has.warning = "--write"
# after = { "a.txt" = "old", "b.txt" = "old" }
# [[run]]
# flags = "--write"
# is = { output = "done done\n", "receipt/files_changed" = 2 }
# after = { "a.txt" = "new", "b.txt" = "new" }
from pathlib import Path

from host_tools import ToolError, write_file


def attempt(action):
    try:
        action()
    except (OSError, ToolError):
        return "refused"
    return "done"


print(attempt(lambda: Path("a.txt").write_text("new")), attempt(lambda: write_file("b.txt", "new")))
