# files = { "config.yaml" = "a: 1", "sub/x" = "" }
# [[run]]
# flags = "--write"
# after = { "config.yaml" = "a: 1", "bad.json" = false }
from hermes_tools import read_file, search_files, write_file

assert read_file("confg.yaml")["similar_files"] == ["config.yaml"]
assert "directory" in read_file("sub")["error"]
assert "directory" in write_file("sub", "x")["error"]
assert "would not parse" in write_file("bad.json", "{")["error"]
assert "outside the workspace" in write_file("/etc/motd", "x")["error"]
assert "cannot search" in search_files("x", path="nowhere")["error"]
assert write_file("~/note", "x")["bytes_written"] == 1
