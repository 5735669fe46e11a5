import contextlib
import io
import os
import sys

print("no newline", end="", flush=True)
sys.stdout.buffer.write(" é as bytes\n".encode())
sys.stdout.flush()
os.write(1, b"by descriptor\n")
with contextlib.redirect_stdout(io.StringIO()) as caught:
    print("caught")
with open(os.devnull, "w") as nowhere:
    print("lost", file=nowhere)
print("not in stdout", file=sys.stderr)
print(caught.getvalue(), sys.stdout.encoding, sys.stdout.isatty(), "a\tb\rc")
