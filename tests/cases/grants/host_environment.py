# host_env = { COLOUR = "host-green" }
# [[run]]
# is.output = "None None\n"
# [[run]]
# flags = "--env COLOUR --env 'SIZE=a=b c'"
# is.output = "host-green a=b c\n"
import os

print(os.environ.get("COLOUR"), os.environ.get("SIZE"))
