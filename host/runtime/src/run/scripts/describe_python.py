"""Prints what a resolver needs to know of this Python, as the host's `PythonInfo`."""

import importlib.metadata
import json
import platform
import sys


def wheel_platform() -> str:
    """Returns the platform of compiled wheels, as uv names it."""
    machine = {"arm64": "aarch64", "amd64": "x86_64"}.get(platform.machine(), platform.machine())
    if sys.platform == "darwin":
        return f"{machine}-apple-darwin"
    library, version = platform.libc_ver()
    if library != "glibc":
        return f"{machine}-unknown-linux-musl"
    minor = int(version.split(".")[1])
    known = [known for known in (17, 28, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40) if known <= minor]
    return f"{machine}-manylinux_2_{max(known, default=17)}"


found = [(it.metadata["Name"], it.version) for it in importlib.metadata.distributions()]
installed = {name: version for name, version in reversed(found) if name and version}
version = ".".join(map(str, sys.version_info[:3]))
print(json.dumps({"version": version, "platform": wheel_platform(), "installed": installed}))
