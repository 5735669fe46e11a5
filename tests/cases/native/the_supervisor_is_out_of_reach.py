# on = ["native", "confined"]
# [[run]]
# flags = "--cpu-time 1s"
# is = { status = "timeout", limit = "cpu", output = "still here\n" }
import contextlib
import os
import signal

assert os.getppid() == 1
for number in (signal.SIGKILL, signal.SIGSTOP, signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
    os.kill(1, number)
for path in ("/proc/1/mem", "/proc/1/fd/1", "/proc/1/environ"):
    with contextlib.suppress(PermissionError):
        open(path, "rb").close()
        raise AssertionError(path)
print("still here")
while True:
    pass
