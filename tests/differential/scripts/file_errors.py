import errno
import os

os.makedirs("full/inner")
open("plain", "w").close()
attempts = [
    lambda: open("missing"),
    lambda: open("full"),
    lambda: open("plain", "x"),
    lambda: open("missing/", "w"),
    lambda: open("plain/below"),
    lambda: os.mkdir("full"),
    lambda: os.rmdir("full"),
    lambda: os.listdir("plain"),
    lambda: os.rename("missing", "other"),
]
for attempt in attempts:
    try:
        attempt()
    except OSError as error:
        print(type(error).__name__, errno.errorcode[error.errno], error.filename)
