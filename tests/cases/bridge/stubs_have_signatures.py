# [[run]]
# has.output = "(path: str, offset: int = 1"
import inspect

import host_tools

assert "exact text" in host_tools.read_file.__doc__
assert host_tools.search("regular expression")[0]["name"] == "search_files"
assert "old_string" in host_tools.describe("patch")
print(inspect.signature(host_tools.read_file))
