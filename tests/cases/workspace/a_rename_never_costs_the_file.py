# on = ["open"]
# files = { "talk.txt" = "the only copy", "folder/x" = "x" }
# links = { "folder/absolute" = "/usr/bin/env" }
# [[run]]
# flags = "--write -- talk.txt talk.key"
# is.status = "error"
# after = { "talk.txt" = "the only copy", "talk.key" = false }
# [[run]]
# flags = "--write -- folder moved"
# after = { "moved/absolute" = true, "moved/x" = "x", folder = false }
import os
import sys

os.rename(*sys.argv[1:])
