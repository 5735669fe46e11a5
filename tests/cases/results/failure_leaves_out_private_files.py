# [[run]]
# is.status = "error"
# lacks = { warning = "already changed", hint = "Do not run" }
from host_tools import write_file

write_file("thrown-away.txt", "x")
raise ValueError("too late")
