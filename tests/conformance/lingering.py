import time

import hermes_tools

assert "error" not in hermes_tools.write_file("/tmp/scratch.txt", "x")
hermes_tools.terminal(
    'setsid sh -c "touch ready; sleep 600; :" "$MARKER" >/dev/null 2>&1 &\n'
    "until [ -e ready ]; do sleep .02; done"
)
print("started")
time.sleep(600)
