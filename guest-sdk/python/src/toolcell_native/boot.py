"""Loads the rest of the package, from the cache or from the host.

This file is passed to `python -c`, with the bundle's digest and a cache folder as arguments.
"""

import marshal
import os
import sys
from _frozen_importlib import ModuleSpec

digest, folder = sys.argv[1], os.path.expanduser(sys.argv[2])
cached = f"{folder}/{digest}.{sys.implementation.cache_tag}"
stream = open(0, "rb", closefd=False)


def from_cache() -> "dict[str, bytes] | None":
    try:
        with open(cached, "rb") as file:
            status = os.fstat(file.fileno())
            is_private = status.st_uid == os.geteuid() and not status.st_mode & 0o022
            return marshal.loads(file.read()) if is_private else None
    except (OSError, EOFError, ValueError):
        return None


def from_host() -> "dict[str, bytes]":
    files = {}
    while header := stream.readline().split():
        files[header[0].decode()] = stream.read(int(header[1]))
    if not folder:
        return files
    for name in [name for name in files if name.endswith(".py")]:
        files[name + "c"] = marshal.dumps(compile(files.pop(name), name, "exec"))
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        draft = f"{cached}.{os.getpid()}"
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            marshal.dump(files, file)
        os.rename(draft, cached)
    except OSError:
        pass  # Without a cache, the next start is only slower.
    return files


class Importer:
    def find_spec(self, name: str, *_: object) -> "ModuleSpec | None":
        path = name.replace(".", "/")
        for file in (f"{path}.py", f"{path}/__init__.py"):
            if file in bundle or file + "c" in bundle:
                return ModuleSpec(name, self, origin=file, is_package="__init__" in file)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: object) -> None:
        file = vars(module)["__spec__"].origin
        compiled = bundle.get(file + "c")
        code = marshal.loads(compiled) if compiled else compile(bundle[file], file, "exec")
        exec(code, vars(module))


if sys.version_info < (3, 9):  # noqa: UP036
    sys.exit(f"toolcell needs Python 3.9 or later, and this is {sys.version.split()[0]}")
if sys.argv[3:] == ["wait"]:
    # A pod waits for the host to attach, but not for ever, since the host may have died.
    if not __import__("select").select([0], [], [], 600)[0] or not stream.read(1):
        sys.exit()
found = from_cache() if folder else None
os.write(1, b"\ntoolcell stream 1 " + (b"ready\n" if found else b"empty\n"))
bundle = found or from_host()
sys.meta_path.insert(0, Importer())
# Tracebacks leave out the frames of a module with this name.
__name__ = "toolcell_boot"
__import__("toolcell_native.start").start.main(stream, folder, bundle["yaml.zip"])
