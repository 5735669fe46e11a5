"""The scalar types of `ctypes`, with the sizes that they have on 64-bit Linux.

Scripts use them to wrap integers around, and packages ask for their sizes. All that needs an
address or a shared library raises an error.
"""

from __future__ import annotations

import operator
import struct
from typing import Any, NoReturn

_LIMITS = "ctypes has only its scalar types and sizeof in the WASI sandbox; use struct or array"


class ArgumentError(Exception):
    pass


class _CFuncPtr:
    """scipy checks whether each function that it integrates is one of these, and none ever is."""


class _ScalarType(type):
    _type_: str

    def __mul__(cls, length: int) -> NoReturn:
        raise NotImplementedError(_LIMITS)

    __rmul__ = __mul__

    @property
    def dtype(cls) -> Any:
        """numpy reads this, and would otherwise take the class for its `object` type."""
        numpy = __import__("numpy")
        return numpy.dtype({"l": "q", "L": "Q", "u": "U1", "c": "S1"}.get(cls._type_, cls._type_))


class _SimpleCData(metaclass=_ScalarType):
    _type_: str
    _size: int
    _value: Any = 0

    def __init__(self, *value: Any) -> None:
        if value:
            (self.value,) = value

    @property
    def value(self) -> Any:
        return self._value

    @value.setter
    def value(self, value: Any) -> None:
        self._value = self._convert(value)

    def _convert(self, value: Any) -> Any:
        modulus = 1 << 8 * self._size
        lowest = -modulus // 2 if self._type_.islower() else 0
        return (operator.index(value) - lowest) % modulus + lowest

    def __bool__(self) -> bool:
        return self._value not in (0, None, b"\0", "\0")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._value!r})"

    def __buffer__(self, flags: int) -> memoryview:
        code = {"l": "q", "L": "Q"}.get(self._type_, self._type_)
        if code not in "?cbBhHiIqQfd":
            raise NotImplementedError(_LIMITS)
        return memoryview(struct.pack(code, self._value))


class c_byte(_SimpleCData):
    _type_, _size = "b", 1


class c_ubyte(_SimpleCData):
    _type_, _size = "B", 1


class c_short(_SimpleCData):
    _type_, _size = "h", 2


class c_ushort(_SimpleCData):
    _type_, _size = "H", 2


class c_int(_SimpleCData):
    _type_, _size = "i", 4


class c_uint(_SimpleCData):
    _type_, _size = "I", 4


class c_long(_SimpleCData):
    _type_, _size = "l", 8


class c_ulong(_SimpleCData):
    _type_, _size = "L", 8


class c_bool(_SimpleCData):
    _type_, _size, _value = "?", 1, False

    def _convert(self, value: Any) -> bool:
        return bool(value)


class c_float(_SimpleCData):
    _type_, _size, _value = "f", 4, 0.0

    def _convert(self, value: Any) -> Any:
        cell = memoryview(bytearray(4)).cast("f")
        cell[0] = value
        return cell[0]


class c_double(_SimpleCData):
    _type_, _size, _value = "d", 8, 0.0

    def _convert(self, value: Any) -> Any:
        return struct.unpack("d", struct.pack("d", value))[0]


class c_char(_SimpleCData):
    _type_, _size, _value = "c", 1, b"\0"

    def _convert(self, value: Any) -> bytes:
        if isinstance(value, int) and 0 <= value < 256:
            return bytes([value])
        if isinstance(value, bytes | bytearray) and len(value) == 1:
            return bytes(value)
        raise TypeError("one character bytes, bytearray, or an integer in range(256) expected")


class c_wchar(_SimpleCData):
    _type_, _size, _value = "u", 4, "\0"

    def _convert(self, value: Any) -> str:
        if isinstance(value, str) and len(value) == 1:
            return value
        raise TypeError("a unicode character expected")


class c_void_p(_SimpleCData):
    _type_, _size, _value = "P", 8, None

    def _convert(self, value: Any) -> Any:
        return super()._convert(value or 0) or None


class c_char_p(_SimpleCData):
    _type_, _size, _value = "z", 8, None

    def _convert(self, value: Any) -> Any:
        return value if value is None else value.partition(b"\0")[0]


class c_wchar_p(_SimpleCData):
    _type_, _size, _value = "Z", 8, None

    def _convert(self, value: Any) -> Any:
        return value if value is None else value.partition("\0")[0]


c_int8, c_int16, c_int32 = c_byte, c_short, c_int
c_uint8, c_uint16, c_uint32 = c_ubyte, c_ushort, c_uint
c_int64 = c_longlong = c_ssize_t = c_time_t = c_long
c_uint64 = c_ulonglong = c_size_t = c_ulong


def sizeof(scalar: Any, /) -> int:
    kind = scalar if isinstance(scalar, type) else type(scalar)
    if not issubclass(kind, _SimpleCData):
        raise TypeError("this type has no size")
    return kind._size


alignment = sizeof


def get_errno() -> int:
    return 0


def CDLL(name: Any, *args: Any, **options: Any) -> NoReturn:
    """Raises the error that callers expect when a library is not there."""
    raise OSError(f"{name}: the WASI sandbox cannot load shared libraries")


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(f"module 'ctypes' has no attribute {name!r}: {_LIMITS}")
