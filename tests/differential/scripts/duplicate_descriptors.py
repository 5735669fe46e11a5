import os
import sys
import tempfile

with tempfile.TemporaryFile() as capture:
    saved = os.dup(1)
    os.dup2(capture.fileno(), 1)
    print("captured", flush=True)
    os.write(1, b"and this\n")
    os.dup2(saved, 1)
    os.close(saved)
    capture.seek(0)
    print(capture.read())

    copy = os.dup(capture.fileno())
    os.lseek(copy, 3, os.SEEK_SET)
    print("one position:", os.lseek(capture.fileno(), 0, os.SEEK_CUR))
print("the copy outlives the original:", os.read(copy, 5))
os.close(copy)

with os.fdopen(os.dup(sys.stdin.fileno())) as stdin:
    print(stdin.readline())
try:
    os.dup(copy)
except OSError as error:
    print(error.strerror)
