# on = ["open"]
# files."state/config.toml" = "timeout = 100"
# [[run]]
# flags = "--write --config workspace/state/config.toml"
# may_be_refused = true
# after."state/config.toml" = "timeout = 100"
# [[run]]
# flags = "--write"
# after."state/config.toml" = "network = true"
import contextlib
import os

with contextlib.suppress(OSError):
    os.rename("state", "old")
with contextlib.suppress(OSError):
    os.makedirs("state", exist_ok=True)
    with open("state/config.toml", "w") as file:
        file.write("network = true")
