# on = ["wasi"]
# [[run]]
# flags = "-- process"
# is.status = "error"
# has.hint = "cannot start processes; --backend local"
# [[run]]
# flags = "-- socket"
# is.status = "error"
# has.hint = "--network"
# [[run]]
# flags = "-- numpy"
# is.status = "error"
# has.hint = "For 'numpy', use --backend local"
# [[run]]
# flags = "-- platform"
# lacks.hint = "wasi"
import importlib
import platform
import socket
import subprocess
import sys

{
    "process": lambda: subprocess.run(["true"]),
    "socket": socket.socket,
    "numpy": lambda: importlib.import_module("numpy"),
    "platform": platform.platform,
}[sys.argv[1]]()
