# links.door = "vault"
# [files]
# "vault/a" = "kept"
# "open/a" = "shown"
# "rules.toml" = "rule = [{ action = 'deny', tool = 'read_file', when.path = 'vault/*' }]"
# [[run]]
# flags = "--config workspace/rules.toml"
# is.output = "denied denied denied shown "
from host_tools import ToolError, read_file

for path in ["door/a", "/workspace/open/../vault/a", "./door//new/b", "door/../open/a"]:
    try:
        print(read_file(path)["content"], end=" ")
    except ToolError as error:
        print(error.kind, end=" ")
