# on = ["native", "confined"]
# [[run]]
# is.output = "{1}\n"
import ctypes
import os

# Without the filter, several of these would first complain of their null arguments.
umount2, pivot_root = {"x86_64": (166, 155), "aarch64": (39, 41)}[os.uname().machine]
libc = ctypes.CDLL(None, use_errno=True)
errors = set()
for number in (umount2, pivot_root, 428, 429, 430, 431, 432, 433, 442):
    assert libc.syscall(number, None, None, None, None, None) == -1
    errors.add(ctypes.get_errno())
print(errors)
