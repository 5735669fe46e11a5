# [[run]]
# is.output = "red \uFFFD\n"
# has.warning = "not UTF-8"
import sys

sys.stdout.buffer.write(b"\x1b[31mred\x1b[0m \xff\n")
