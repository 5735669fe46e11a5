# on = ["open"]
# files = { "gone.txt" = "", "old/name.txt" = "moved", "same.txt" = "same", "swap" = "file" }
# [[run]]
# flags = "--write --timeout 2s"
# is = { status = "timeout", "receipt/files_changed" = 6 }
# after = { "gone.txt" = false, old = false, "new/name.txt" = "moved", "a b/é.txt" = "made", "swap/x" = "", empty = true }
import os
import time
from pathlib import Path

os.remove("gone.txt")
os.rename("old", "new")
os.remove("swap")
for folder in ["a b", "swap", "empty"]:
    os.mkdir(folder)
Path("a b/é.txt").write_text("made")
Path("swap/x").touch()
time.sleep(600)
