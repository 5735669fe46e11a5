# [[run]]
# is.output = "True\n"
from host_tools import read_file, write_file

text = "é line\n" * 1_000_000
write_file("big.txt", text)
print(read_file("big.txt")["content"] == text)
