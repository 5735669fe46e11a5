# on = ["native"]
# files = {}
# [[run]]
# flags = "--write -- make"
# [[run]]
# flags = "-- use"
# is.output = "ran\n"
import os
import subprocess
import sys

if sys.argv[1] == "make":
    with open("tool", "w") as file:
        file.write("#!/bin/sh\necho ran\n")
    os.chmod("tool", 0o755)
else:
    subprocess.run(["./tool"], check=True)
