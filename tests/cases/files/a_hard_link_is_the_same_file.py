# on = ["open"]
# files.a = "kept"
# [[run]]
# flags = "--write"
# is.output = "refused\n"
# after = { a = "kept", b = "kept" }
import os
import shutil

os.link("a", "b")
try:
    shutil.copy("a", "b")
except shutil.SameFileError:
    print("refused")
