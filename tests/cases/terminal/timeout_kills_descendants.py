# on = ["terminal"]
# [[run]]
# is.output = "124 'begun\\n'\n'done\\n'\n"
# has.warning = "timed out"
import time

from host_tools import terminal

late = "sh -c 'sleep 3; touch late'"
ran = terminal(f"echo begun; (setsid {late} &); {late}; true", timeout=1.5)
print(ran["exit_code"], repr(ran["output"]))
time.sleep(3.5)
print(repr(terminal("ls; sh -c 'sleep .1; touch done'; ls")["output"]))
