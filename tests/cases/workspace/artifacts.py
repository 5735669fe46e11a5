# on = ["open"]
# [[run]]
# flags = "--artifacts workspace"
# is."receipt/files_changed" = 2
# after = { "out/report.txt" = "done", "table.csv" = "a,b" }
import os

from host_tools import write_file

os.mkdir("out")
with open("out/report.txt", "w") as file:
    file.write("done")
write_file("table.csv", "a,b")
