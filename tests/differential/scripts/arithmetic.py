import cmath
import math
import struct

print(2**200 // 3**50, pow(3, 10**6, 10**9 + 7), math.factorial(25), math.isqrt(10**41), (-7) // 2)
print(0.1 + 0.2, 1e22, round(2.675, 2), math.fsum([0.1] * 10), float("inf") - 1, f"{math.pi:.12e}")
print(round(math.sin(1), 14), round(math.log(10, 3), 14), cmath.sqrt(-4), (10**30).bit_length())
print(struct.unpack("<hqd", struct.pack("<hqd", -2, 2**50, 1.5)), int("z", 36), (255).to_bytes(2))
