# files = { "a.py" = "x\nx\n", "sub/b.py" = "x\n", "sub/c.txt" = "x\n", "built/d.py" = "x\n", ".gitignore" = "built/" }
# [[run]]
# is.output = "['a.py', 'sub/b.py']\n{'a.py': 2, 'sub/b.py': 1}\n['sub/b.py', 'sub/c.txt']\n"
from hermes_tools import search_files

print(search_files("*.py", target="files")["files"])
print(search_files("x", file_glob="*.py", output_mode="count")["counts"])
print(search_files("x", path="sub", output_mode="files_only")["files"])
