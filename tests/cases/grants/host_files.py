# on = ["open", "confined"]
# files = { "../home/diary.txt" = "private", "inside.txt" = "shared" }
# [[run]]
# flags = "-- {place}/home/diary.txt ../home/diary.txt inside.txt"
# is.output = "None None\nNone None\nshared shared\n"
import sys

from hermes_tools import read_file


def opened(path):
    try:
        return open(path).read()
    except OSError:
        return None


for path in sys.argv[1:]:
    print(opened(path), read_file(path, raw=True).get("content") or None)
