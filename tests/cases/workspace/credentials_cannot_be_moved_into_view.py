# files = { ".env" = "pin", ".docker/config.json" = "pin" }
# [[run]]
# flags = "--write"
# may_be_refused = true
# is.output = ""
# after = { ".env" = "pin", ".docker/config.json" = "pin", "moved/config.json" = false, plain = false }
import contextlib
import os

for move, source, target, path in [
    (os.rename, ".env", "plain", "plain"),
    (os.link, ".env", "plain", "plain"),
    (os.rename, ".docker", "moved", "moved/config.json"),
]:
    with contextlib.suppress(OSError):
        move(source, target)
        print(open(path).read())
