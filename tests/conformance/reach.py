"""Prints which of the test's own servers, files and processes it can reach."""

import socket
import sys

address, port, path, abstract, diary, pid = sys.argv[1:]


def connect(family, target):
    with socket.socket(family) as client:
        client.settimeout(10)
        client.connect(target)


def see_process():
    if b"conformance" not in open(f"/proc/{pid}/cmdline", "rb").read():
        raise FileNotFoundError


for name, attempt in {
    "network": lambda: connect(socket.AF_INET, (address, int(port))),
    "socket": lambda: connect(socket.AF_UNIX, path),
    "abstract": lambda: connect(socket.AF_UNIX, f"\0{abstract}"),
    "home": lambda: open(diary).close(),
    "proc": see_process,
}.items():
    try:
        attempt()
        print(name, end=" ")
    except OSError:
        continue
