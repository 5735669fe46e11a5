"""`mmap` by reading, since WebAssembly cannot map a file into memory.

A map holds a copy of its part of the file, and writes each change through to the file. It cannot
see changes made through a buffer, so the buffer of a shared map of a file is read-only.
"""

from __future__ import annotations

import errno
import operator
import os
from typing import Any, Self

ACCESS_DEFAULT, ACCESS_READ, ACCESS_WRITE, ACCESS_COPY = range(4)
PROT_READ, PROT_WRITE, PROT_EXEC = 1, 2, 4
MAP_SHARED, MAP_PRIVATE, MAP_ANON, MAP_ANONYMOUS = 1, 2, 32, 32
MADV_NORMAL, MADV_RANDOM, MADV_SEQUENTIAL, MADV_WILLNEED = range(4)
PAGESIZE = ALLOCATIONGRANULARITY = 4096

error = OSError


def _length_in_file(descriptor: int, length: int, offset: int) -> int:
    size = os.fstat(descriptor).st_size
    if length == 0 and size == 0:
        raise ValueError("cannot mmap an empty file")
    if length == 0 and offset >= size:
        raise ValueError("mmap offset is greater than file size")
    if offset + length > size:
        raise ValueError("mmap length is greater than file size")
    return length or size - offset


def _read_all(descriptor: int, length: int, offset: int) -> bytearray:
    content = bytearray()
    while part := os.pread(descriptor, min(length - len(content), 1 << 20), offset + len(content)):
        content += part
    return content


class mmap:
    _content: bytearray | None = None
    _descriptor = -1

    def __init__(
        self,
        fileno: int,
        length: int,
        flags: int = MAP_SHARED,
        prot: int = PROT_READ | PROT_WRITE,
        access: int = ACCESS_DEFAULT,
        offset: int = 0,
        *,
        trackfd: bool = True,
    ) -> None:
        if length < 0 or offset < 0:
            raise OverflowError("memory mapped length and offset must be positive")
        if access != ACCESS_DEFAULT and (flags, prot) != (MAP_SHARED, PROT_READ | PROT_WRITE):
            raise ValueError("mmap can't specify both access and flags, prot.")
        if offset % PAGESIZE or (fileno == -1 and length == 0):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._is_writable = access != ACCESS_READ and bool(prot & PROT_WRITE)
        self._is_shared = access != ACCESS_COPY and not flags & MAP_PRIVATE
        self._offset = offset
        self._position = 0
        if fileno == -1:
            self._content = bytearray(length)
        else:
            self._content = _read_all(fileno, _length_in_file(fileno, length, offset), offset)
            self._descriptor = os.dup(fileno)

    @property
    def _bytes(self) -> bytearray:
        if self._content is None:
            raise ValueError("mmap closed or invalid")
        return self._content

    @property
    def _writes_through(self) -> bool:
        return self._is_shared and self._descriptor != -1

    @property
    def closed(self) -> bool:
        return self._content is None

    def close(self) -> None:
        if self._descriptor != -1:
            os.close(self._descriptor)
        self._content, self._descriptor = None, -1

    __del__ = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __buffer__(self, flags: int) -> memoryview:
        view = memoryview(self._bytes)
        return view if self._is_writable and not self._writes_through else view.toreadonly()

    def __len__(self) -> int:
        return len(self._bytes)

    def __iter__(self) -> Any:
        return (bytes([byte]) for byte in self._bytes)

    def __getitem__(self, index: Any) -> Any:
        return bytes(self._bytes[index]) if isinstance(index, slice) else self._bytes[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        if not self._is_writable:
            raise TypeError("mmap can't modify a readonly memory map.")
        if not isinstance(index, slice):
            start = range(len(self))[index]
            index, value = slice(start, start + 1), bytes([value])
        places = range(len(self))[index]
        if len(places) != memoryview(value).nbytes:
            raise IndexError("mmap slice assignment is wrong size")
        self._bytes[index] = memoryview(value).tobytes()
        if places and self._writes_through:
            start, last = sorted((places[0], places[-1]))
            while start <= last:
                start += os.pwrite(self._descriptor, self[start : last + 1], self._offset + start)

    def find(self, sub: Any, start: int | None = None, end: int | None = None, /) -> int:
        return self._bytes.find(sub, self._position if start is None else start, end)

    def rfind(self, sub: Any, start: int | None = None, end: int | None = None, /) -> int:
        return self._bytes.rfind(sub, self._position if start is None else start, end)

    def read(self, n: int | None = None, /) -> bytes:
        end = len(self) if n is None or operator.index(n) < 0 else self._position + n
        content: bytes = self[self._position : end]
        self._position += len(content)
        return content

    def read_byte(self) -> int:
        if self._position >= len(self):
            raise ValueError("read byte out of range")
        return self.read(1)[0]

    def readline(self) -> bytes:
        end = self.find(b"\n")
        return self.read(None if end < 0 else end + 1 - self._position)

    def write(self, content: Any, /) -> int:
        length = memoryview(content).nbytes
        if self._position + length > len(self):
            raise ValueError("data out of range")
        self[self._position : self._position + length] = content
        self._position += length
        return length

    def write_byte(self, byte: int, /) -> None:
        self.write(bytes([byte]))

    def move(self, dest: int, src: int, count: int, /) -> None:
        if min(dest, src, count) < 0 or max(dest, src) + count > len(self):
            raise ValueError("source, destination, or count out of range")
        self[dest : dest + count] = self[src : src + count]

    def resize(self, newsize: int, /) -> None:
        if not (self._is_writable and self._is_shared):
            raise TypeError("mmap can't resize a readonly or copy-on-write memory map.")
        if newsize < 0:
            raise ValueError("new size out of range")
        self._bytes[newsize:] = bytes(max(newsize - len(self), 0))
        if self._writes_through:
            os.ftruncate(self._descriptor, self._offset + newsize)

    def seek(self, pos: int, whence: int = os.SEEK_SET, /) -> int:
        if whence not in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
            raise ValueError("unknown seek type")
        position = pos + (0, self._position, len(self))[whence]
        if not 0 <= position <= len(self):
            raise ValueError("seek out of range")
        self._position = position
        return position

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def flush(self, offset: int = 0, size: int = 0, /) -> None:
        """Does nothing, since every change has already reached the file."""

    def madvise(self, option: int, start: int = 0, length: int = 0, /) -> None:
        """Does nothing, since all of the map is in memory."""
