# on = ["terminal"]
# [[run]]
# is."receipt/files_changed" = 2
# [[run]]
# flags = "--write --workspace workspace"
# after = { "tool.txt" = "from the tool", "sub/shell.txt" = "from the SHELL\n" }
from host_tools import patch, read_file, search_files, terminal, write_file

write_file("tool.txt", "from the tool")
assert terminal("cat tool.txt")["output"] == "from the tool"
terminal("mkdir sub; echo from the shell >sub/shell.txt; echo scratch >$TMPDIR/note")
assert read_file("/tmp/note")["content"] == "scratch\n"
patch("sub/shell.txt", "shell", "SHELL")
assert [it["path"] for it in search_files("SHELL")["matches"]] == ["sub/shell.txt"]
