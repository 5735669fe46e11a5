# files = { c = "timeout = 10\n", d = "if a:\n    run( 1 )\n" }
# [[run]]
# flags = "--write"
# has = { output = "timeout = 10", warning = "matched only when ignoring" }
# after = { c = "timeout = 10\n", d = "if a:\n    run(2)\n" }
from hermes_tools import patch

missed = patch("c", "timeout = 99", "timeout = 5")
assert not missed["success"]
print(missed["error"])
assert patch("d", "run(  1  )", "run(2)")["inexact"]
