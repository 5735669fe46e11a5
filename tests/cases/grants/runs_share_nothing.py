# on = ["open"]
# [[run]]
# is.output = "[]\n"
# [[run]]
# is.output = "[]\n"
import os

paths = ["left", os.path.expanduser("~/left")]
print([path for path in paths if os.path.exists(path)])
for path in paths:
    open(path, "w").close()
