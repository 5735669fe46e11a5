# on = ["open"]
# files = {}
# [[run]]
# flags = "--write -- make"
# has.warning = "Refused too_open"
# [[run]]
# flags = "--write -- look"
# is.output = """\
#   600 by_descriptor\n\
#   600 by_opener\n\
#   600 by_umask\n\
#   700 folder\n\
#   600 private\n\
#   600 private_copy\n\
#   444 read_only\n\
#   755 script\n\
#   600 temporary\n\
#   755 too_open\n\
#   700 tree\n\
#   archive: 755, can run: True False\n\
# """
# [[run]]
# on = ["confined"]
# flags = "--dry-run -- widen"
# has.output = "644"
# [[run]]
# on = ["confined", "!kubernetes"]
# flags = "-- widen"
# is.status = "error"
# [[run]]
# # A pod has no mounts over its read-only copy. The last run shows that the real file is untouched.
# on = ["kubernetes"]
# flags = "-- widen"
# [[run]]
# flags = "--write --protect=private -- widen"
# is.status = "error"
# [[run]]
# flags = "--write -- look"
# has.output = "600 private\n"
import io
import os
import shutil
import stat
import sys
import tarfile
import tempfile
from pathlib import Path


def mode(found):
    return f"{stat.S_IMODE(found.st_mode):o}"


if sys.argv[1] == "make":
    os.umask(0o022)
    for name in ("private", "read_only", "script", "too_open"):
        Path(name).write_text("x")
    os.chmod("private", 0o600)
    shutil.copy("private", "private_copy")
    Path("read_only").chmod(0o444)
    os.chmod("script", os.stat("script").st_mode | 0o111)
    os.chmod("too_open", 0o6777)
    with open("by_descriptor", "w") as file:
        os.fchmod(file.fileno(), 0o600)
    os.close(os.open("by_opener", os.O_CREAT | os.O_WRONLY, 0o600))
    os.replace(tempfile.mkstemp(dir=".")[1], "temporary")
    os.mkdir("folder", 0o700)
    shutil.copytree("folder", "tree")
    os.umask(0o077)
    Path("by_umask").write_text("x")
elif sys.argv[1] == "widen":
    os.chmod("private", 0o644)
    print(mode(os.stat("private")))
else:
    for entry in sorted(os.scandir(), key=lambda entry: entry.name):
        # The second answer comes from the entry's cache.
        assert mode(entry.stat()) == mode(entry.stat()) == mode(os.lstat(entry))
        print(mode(entry.stat()), entry.name)
    with tarfile.open(fileobj=io.BytesIO(), mode="w") as archive:
        archived = archive.gettarinfo("script").mode & 0o777
    can_run = [os.access(name, os.X_OK) for name in ("script", "private")]
    print(f"archive: {archived:o}, can run:", *can_run)
