# on = ["terminal"]
# [[run]]
import time

from host_tools import ToolError, process, terminal

echo = terminal("echo ready; cat; exit 4", background=True)["session_id"]
seen = ""
while seen != "ready\n":
    seen += process("poll", echo)["output"]
    time.sleep(0.02)
process("write", echo, "typed\n")
process("close", echo)
ended = process("wait", echo)
assert (ended["output"], ended["exit_code"], ended["running"]) == ("typed\n", 4, False), ended
assert process("log", echo)["output"] == "ready\ntyped\n"

sleeper = terminal("cd /; sleep 600", background=True)["session_id"]
assert process("wait", sleeper, timeout=0.1)["running"]
assert [it["running"] for it in process("list")["processes"]] == [False, True]
assert process("kill", sleeper)["exit_code"] == 137
assert terminal("pwd")["output"] != "/\n"

try:
    process("poll", "nonsense")
except ToolError as error:
    assert error.kind == "not_found"
else:
    raise AssertionError
