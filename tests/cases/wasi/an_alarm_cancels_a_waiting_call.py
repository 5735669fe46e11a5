# on = ["wasi", "terminal"]
# [[run]]
# is.output = "interrupted\nstill working\n"
import signal

from host_tools import read_file, terminal, write_file


def expire(number, frame):
    raise TimeoutError


signal.signal(signal.SIGALRM, expire)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    terminal("sleep 60")
except TimeoutError:
    print("interrupted")
write_file("note", "still working")
print(read_file("note")["content"])
