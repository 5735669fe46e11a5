import time

import hermes_tools

assert "error" not in hermes_tools.write_file("/tmp/scratch.txt", "x")
hermes_tools.terminal('setsid sh -c "sleep 600; :" "$MARKER" >/dev/null 2>&1 &')
print("started")
time.sleep(600)
