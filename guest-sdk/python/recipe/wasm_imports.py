"""Lists the symbols that a shared library imports, which llvm-nm cannot do for a linked file."""

from pathlib import Path
from typing import BinaryIO

HEADER_BYTES = 8
IMPORT_SECTION = 2
# An import's kind is followed by this many numbers. Shared libraries set no maximum size on the
# memory or the table.
NUMBERS_AFTER = {0: 1, 1: 3, 2: 2, 3: 2, 4: 2}


def imported_names(library: Path) -> set[str]:
    with library.open("rb") as stream:
        stream.seek(HEADER_BYTES)
        while read_number(stream) != IMPORT_SECTION:
            stream.read(read_number(stream))
        _section_size = read_number(stream)
        names = set()
        for _ in range(read_number(stream)):
            _module = stream.read(read_number(stream))
            names.add(stream.read(read_number(stream)).decode())
            for _ in range(NUMBERS_AFTER[read_number(stream)]):
                read_number(stream)
        return names


def read_number(stream: BinaryIO) -> int:
    """Reads an unsigned LEB128."""
    byte = stream.read(1)[0]
    return byte if byte < 0x80 else byte - 0x80 + (read_number(stream) << 7)
