"""Loads the rest of the package from stdin. This file is passed to `python -c`.

Its argument is the size of the first thing on stdin, a JSON object with the sources and a request.
"""

import sys

# Python puts the current directory first, where a file could take the place of an SDK.
sys.path[:] = [folder for folder in sys.path if folder]

import json  # noqa: E402
import os  # noqa: E402
from importlib.machinery import ModuleSpec  # noqa: E402

# The bytes that follow are for the sandbox, so none of them may end up in a buffer here.
received = b""
while len(received) < int(sys.argv[1]):
    received += os.read(0, int(sys.argv[1]) - len(received)) or sys.exit()
message = json.loads(received)


class Importer:
    def find_spec(self, name: str, *_: object) -> "ModuleSpec | None":
        if name not in message["sources"]:
            return None
        return ModuleSpec(name, self, is_package="." not in name)  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: object) -> None:
        name = vars(module)["__name__"]
        exec(compile(message["sources"][name], name, "exec"), vars(module))


sys.meta_path.insert(0, Importer())
__import__("toolcell_hosted.main").main.main(message["request"])
