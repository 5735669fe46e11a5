import ctypes

for name in "byte ubyte int16 uint16 int32 uint32 long ulong int64 uint64 size_t bool".split():
    kind = getattr(ctypes, f"c_{name}")
    print(ctypes.sizeof(kind), kind(), kind(-1).value, kind(2**63 + 2**31 + 200).value)

number = ctypes.c_int(1)
number.value += 2**31
print(number, bytes(number), bool(number), bool(ctypes.c_int()), ctypes.sizeof(number))
print(ctypes.c_float(0.1).value, ctypes.c_float(1e300).value, ctypes.c_double(3), ctypes.c_char(65))
print(ctypes.c_void_p().value, ctypes.c_char_p(b"a\0b").value, ctypes.sizeof(ctypes.c_void_p))
try:
    ctypes.CDLL("libabsent.so")
except OSError:
    print("OSError")
