import mmap
import re
from pathlib import Path

path = Path("data")
path.write_bytes(b"one\ntwo\nthree\n")

with path.open("rb") as file:
    view = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
with view:
    print(len(view), view.size(), view[0], view[4:7], view.find(b"t"), view.rfind(b"t"))
    print(list(iter(view.readline, b"")), view.tell(), re.findall(rb"t\w+", view))
    try:
        view[0] = 1
    except TypeError as error:
        print(error)
print(view.closed)

with path.open("r+b") as file:
    with mmap.mmap(file.fileno(), 0) as view:
        view[:3] = b"ONE"
        view[-1] = ord("!")
        view.seek(4)
        view.write(b"2")
        view.move(5, 0, 2)
        print(path.read_bytes())
        view.resize(3)
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as view:
        view[:] = b"new"
        print(view.read(), path.read_bytes())

with mmap.mmap(-1, 4) as view:
    view.write_byte(7)
    print(view[:])
    try:
        view.write(b"too long")
    except ValueError as error:
        print(error)
