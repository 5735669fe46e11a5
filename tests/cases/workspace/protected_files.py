# on = ["open", "confined"]
# files."keep.txt" = "old"
# [[run]]
# flags = "--write --protect keep.txt"
# is.output = "False False False\n"
# after."keep.txt" = "old"
# [[run]]
# flags = "--write"
# has.output = "True True"
import os

from hermes_tools import write_file


def works(action):
    try:
        return action()
    except OSError:
        return False


print(
    "error" not in write_file("keep.txt", "x"),
    works(lambda: open("keep.txt", "w").write("x") == 1),
    works(lambda: os.system("echo x > keep.txt") == 0),
)
