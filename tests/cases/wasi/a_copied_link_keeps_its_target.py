# on = ["wasi"]
# [[run]]
# is.output = "/tmp/first/a.txt text True\n"
import os
import shutil
from pathlib import Path

os.makedirs("/tmp/first")
Path("/tmp/first/a.txt").write_text("text")
os.symlink("/tmp/first/a.txt", "/tmp/first/link")
shutil.copytree("/tmp/first", "/tmp/deeper/second", symlinks=True)
copy = Path("/tmp/deeper/second/link")
print(copy.readlink(), copy.read_text(), Path("/dev/null").is_char_device())
