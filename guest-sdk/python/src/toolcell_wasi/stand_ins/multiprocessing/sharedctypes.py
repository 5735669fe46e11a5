"""`Value` and `Array` of scalars. Imitated processes share them by having the same object."""

from __future__ import annotations

import array
import ctypes
from collections.abc import Iterator
from typing import Any

from .synchronize import Inherited, RLock

_NAMES = "char wchar byte ubyte short ushort int uint long ulong longlong ulonglong float double"
typecode_to_type = {
    code: getattr(ctypes, f"c_{name}")
    for code, name in zip("cubBhHiIlLqQfd", _NAMES.split(), strict=True)
}


class _Array(Inherited):
    def __init__(self, kind: Any, items: Any) -> None:
        if kind._type_ not in "?cbBhHiIlLfd":
            raise NotImplementedError(f"the WASI sandbox has no shared arrays of {kind.__name__}")
        self._kind = kind
        length = items if isinstance(items, int) else len(items)
        self._items = memoryview(array.array("B", bytes(length * ctypes.sizeof(kind))))
        self._items = self._items.cast(kind._type_)
        if not isinstance(items, int):
            self[:] = items

    def __buffer__(self, flags: int) -> memoryview:
        return self._items[:]

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __getitem__(self, index: Any) -> Any:
        found = self._items[index]
        if not isinstance(index, slice):
            return found
        return found.tobytes() if self._items.format == "c" else found.tolist()

    def __setitem__(self, index: Any, value: Any) -> None:
        if not isinstance(index, slice):
            self._items[index] = self._kind(value).value
            return
        places = range(len(self))[index]
        if len(places) != len(value):
            raise ValueError("Can only assign sequence of same size")
        for place, item in zip(places, value, strict=True):
            self[place] = item

    @property
    def value(self) -> bytes:
        return self._items.tobytes().partition(b"\0")[0]

    @value.setter
    def value(self, text: bytes) -> None:
        ended = (text + b"\0")[: max(len(self), len(text))]
        self[: len(ended)] = ended


class Synchronized(Inherited):
    def __init__(self, obj: Any, lock: Any = None) -> None:
        self._obj = obj
        self._lock = RLock() if lock in (True, None) else lock
        self.acquire, self.release = self._lock.acquire, self._lock.release

    def get_obj(self) -> Any:
        return self._obj

    def get_lock(self) -> Any:
        return self._lock

    def __enter__(self) -> Any:
        return self.acquire()

    def __exit__(self, *exception: object) -> None:
        self.release()

    @property
    def value(self) -> Any:
        return self._obj.value

    @value.setter
    def value(self, value: Any) -> None:
        self._obj.value = value


class SynchronizedArray(Synchronized):
    def __len__(self) -> int:
        return len(self._obj)

    def __getitem__(self, index: Any) -> Any:
        return self._obj[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._obj[index] = value


def RawValue(typecode_or_type: Any, *args: Any) -> Any:
    kind = typecode_to_type.get(typecode_or_type, typecode_or_type)
    return type(kind.__name__, (Inherited, kind), {"__module__": __name__})(*args)


def RawArray(typecode_or_type: Any, size_or_initializer: Any) -> Any:
    return _Array(typecode_to_type.get(typecode_or_type, typecode_or_type), size_or_initializer)


def Value(typecode_or_type: Any, *args: Any, lock: Any = True, ctx: Any = None) -> Any:
    raw = RawValue(typecode_or_type, *args)
    return raw if lock is False else Synchronized(raw, lock)


def Array(typecode_or_type: Any, items: Any, *, lock: Any = True, ctx: Any = None) -> Any:
    raw = RawArray(typecode_or_type, items)
    return raw if lock is False else SynchronizedArray(raw, lock)
