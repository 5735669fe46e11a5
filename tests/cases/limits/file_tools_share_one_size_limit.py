# on = ["!terminal"]
# [[run]]
# is.output = "too_large\ntoo_large\n16777216\n"
from host_tools import ToolError, patch, read_file, write_file

largest = "x" * ((16 << 20) - 1) + "y"
write_file("a", largest)
for grow in (lambda: write_file("a", largest + "z"), lambda: patch("a", "y", "yz")):
    try:
        grow()
    except ToolError as error:
        print(error.kind)
print(read_file("a")["file_size"])
