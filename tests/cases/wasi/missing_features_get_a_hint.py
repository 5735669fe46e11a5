# on = ["wasi"]
# [[run]]
# flags = "-- process"
# is.status = "error"
# has = { hint = "Do the work in Python", advice = "--backend local" }
# lacks.hint = "--"
# [[run]]
# flags = "-- socket"
# is.status = "error"
# has.advice = "--network"
# lacks.hint = "--"
# [[run]]
# flags = "-- http"
# is.status = "error"
# has = { hint = "http_request", error = "has no network" }
# [[run]]
# flags = "-- https"
# is.status = "error"
# has = { hint = "http_request", error = "has no network" }
# [[run]]
# flags = "-- package"
# is.status = "error"
# has.hint = "Use matplotlib in place of 'seaborn'"
# [[run]]
# flags = "-- size"
# is.status = "error"
# has.hint = "32 bits"
# [[run]]
# flags = "-- ctypes"
# is.status = "error"
# has.error = "only its scalar types"
# [[run]]
# flags = "-- waiting"
# is.status = "error"
# has = { hint = "all of its input", error = "wait for each other" }
# [[run]]
# flags = "-- platform"
# lacks.hint = "wasi"
# [[run]]
# flags = "-- requests"
# lacks.hint = "wasi"
import itertools
import multiprocessing
import platform
import socket
import subprocess
import sys
from importlib import import_module


def wait_for_each_other():
    child = multiprocessing.Process(target=multiprocessing.Event().wait)
    child.start()
    child.join()


{
    "process": lambda: subprocess.run(["true"]),
    "socket": socket.socket,
    "http": lambda: import_module("requests").get("http://example.invalid"),
    "https": lambda: import_module("requests").get("https://example.invalid"),
    "package": lambda: import_module("seaborn.objects"),
    "size": lambda: itertools.islice([], 10**10),
    "ctypes": lambda: import_module("ctypes").Structure,
    "waiting": wait_for_each_other,
    "platform": platform.platform,
    "requests": lambda: import_module("requests"),
}[sys.argv[1]]()
