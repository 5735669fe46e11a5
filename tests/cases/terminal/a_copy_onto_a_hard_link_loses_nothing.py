# on = ["terminal"]
# files = { a = "kept", "package/__init__.py" = "" }
# [[run]]
# flags = "--write -- same"
# may_be_refused = true
# after.a = "kept"
# [[run]]
# flags = "--write -- empty"
# after = { "twin/__init__.py" = "", other = "" }
import sys

from host_tools import terminal

COMMANDS = {"same": "ln a b; cp a b", "empty": "cp -al package twin; touch new; ln new other"}
terminal(COMMANDS[sys.argv[1]])
