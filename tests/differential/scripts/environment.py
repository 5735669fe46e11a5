import os
import platform
import shutil
import sys

os.environ["MADE_HERE"] = "é"
print(os.getenv("MADE_HERE"), os.path.expandvars("$MADE_HERE/x"), os.getenv("UNSET", "default"))
print(
    sys.version_info[:2], platform.python_implementation(), os.path.isabs(os.path.expanduser("~"))
)
print(shutil.which("no-such-program"), os.cpu_count() >= 1, os.sep, os.linesep.encode())
