"""Lists the C functions in the WASI guest whose signature is not the one that CPython calls.

Native code gets away with such a call, but WebAssembly traps. Run this after a change of a pin.
Usage: signatures.py TOOLCELL BUNDLES, where BUNDLES is the folder `bundles` of the guest's build.
"""

import io
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).with_name("signatures_in_guest.py")
TYPES, IMPORTS, FUNCTIONS, ELEMENTS = 1, 2, 3, 9
I32 = b"\x7f"


def number(stream):
    byte = stream.read(1)[0]
    return byte if byte < 0x80 else byte - 0x80 + (number(stream) << 7)


def text(stream):
    return stream.read(number(stream))


def imported_type(stream):
    """Reads an import, and returns the index of its type if it is a function."""
    text(stream), text(stream)
    kind, first = number(stream), number(stream)
    if kind == 0:
        return [first]
    # A table has the type of its elements before its limits, whose flags say if a maximum follows.
    has_maximum = {1: lambda: number(stream) & 1, 2: lambda: first & 1}.get(kind, lambda: 0)()
    for _ in range(1 + has_maximum):
        number(stream)
    return []


def table_of(bundle):
    """Yields each slot that the bundle fills, with the parameters and results of its function."""
    module = io.BytesIO(bundle.read_bytes()[8:])
    signatures, functions = [], []
    while kind := module.read(1):
        section = io.BytesIO(text(module))
        for _ in range(number(section) if kind[0] in (TYPES, IMPORTS, FUNCTIONS, ELEMENTS) else 0):
            if kind[0] == TYPES:
                section.read(1)
                signatures.append((text(section), text(section)))
            elif kind[0] == IMPORTS:
                functions += imported_type(section)
            elif kind[0] == FUNCTIONS:
                functions.append(number(section))
            else:
                # The linker writes the flags, `i32.const`, the first slot and `end`.
                _, _, first, _ = (number(section) for _ in range(4))
                for slot in range(first, first + number(section)):
                    yield slot, signatures[functions[number(section)]]


toolcell, bundles = sys.argv[1:]
table = dict(entry for bundle in Path(bundles).glob("*.wasm") for entry in table_of(bundle))
limits = ["--cpu-time=5m", "--timeout=10m", "--memory=1GiB", "--max-output=100MB"]
lines = subprocess.check_output([toolcell, "run", *limits, SCRIPT], text=True).splitlines()
wrong = {}
for name, slot, parameters, results in (line.rsplit(" ", 3) for line in lines):
    if table[int(slot)] != (I32 * int(parameters), I32 * int(results)):
        wrong.setdefault(slot, f"{name} must have {parameters} parameters and {results} results")
print(*wrong.values(), f"{len(wrong)} of {len(lines)} pointers are wrong", sep="\n")
sys.exit(bool(wrong))
