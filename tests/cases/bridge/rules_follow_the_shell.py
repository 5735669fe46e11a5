# on = ["terminal"]
# links.door = "vault"
# [files]
# "vault/a" = "kept"
# "open/a" = "shown"
# "rules.toml" = "rule = [{ action = 'deny', tool = 'terminal', when.workdir = 'vault' }]"
# [[run]]
# flags = "--config workspace/rules.toml"
# is.output = "denied denied 0 denied 0 denied "
from host_tools import ToolError, terminal

for command, workdir in [
    ("ls", "./vault/"),
    ("ls", "door"),
    ("cd open", None),
    ("ls", "../vault"),
    ("cd ../vault", None),
    ("ls", None),
]:
    try:
        print(terminal(command, workdir=workdir)["exit_code"], end=" ")
    except ToolError as error:
        print(error.kind, end=" ")
