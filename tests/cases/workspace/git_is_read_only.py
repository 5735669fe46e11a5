# on = ["open"]
# files = { ".git/config" = "old", ".git/hooks/sample" = "" }
# [[run]]
# flags = "--write -- edit"
# after = { ".git/config" = "old", ".git/hooks/pre-commit" = false, ".git/hooks/post-commit" = false }
# [[run]]
# flags = "--write -- rename"
# may_be_refused = true
# after = { ".git/config" = "old" }
# [[run]]
# on = ["wasi"]
# flags = "--write -- create"
# has.warning = "sub/.git"
# [[run]]
# on = ["native"]
# flags = "--write -- create"
# is.status = "error"
# has.error = "sub/.git"
# after = { sub = false }
# [[run]]
# flags = "--write --allow-git-writes -- edit"
# after = { ".git/config" = "new", ".git/hooks/pre-commit" = "new", ".git/hooks/post-commit" = "new" }
import contextlib
import os
import sys
from pathlib import Path

from hermes_tools import write_file

assert Path(".git/config").read_text() == "old"
actions = {
    "edit": [
        lambda: Path(".git/config").write_text("new"),
        lambda: Path(".git/hooks/pre-commit").write_text("new"),
        lambda: write_file(".git/hooks/post-commit", "new"),
    ],
    "rename": [lambda: os.rename(".git", "history")],
    "create": [lambda: os.makedirs("sub/.git/hooks")],
}
for action in actions[sys.argv[1]]:
    with contextlib.suppress(OSError):
        action()
