# files."image.bin" = [137, 80, 0, 255]
# [[run]]
# flags = "--write"
# has.output = "is not text"
# after."copy.bin" = [137, 80, 0, 255]
from host_tools import ToolError, read_file, write_file

try:
    read_file("image.bin")
except ToolError as error:
    print(error)
write_file("copy.bin", read_file("image.bin", encoding="base64")["content"], encoding="base64")
