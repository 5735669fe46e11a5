import asyncio
import os
import re
import signal
import threading
import time
from datetime import datetime


def expire(number, frame):
    raise TimeoutError(signal.Signals(number).name)


def spin():
    while True:
        pass


def read_local_time():
    os.environ["TZ"] = "Europe/Paris"
    time.tzset()
    while True:
        datetime.now()


def load_zone():
    while True:
        time.tzset()


signal.signal(signal.SIGALRM, expire)
for name, endless in {
    "loop": spin,
    "sleep": lambda: time.sleep(60),
    "regex": lambda: re.match(r"(a+)+$", "a" * 60 + "b"),
    "event": threading.Event().wait,
    "asyncio": lambda: asyncio.run(asyncio.sleep(60)),
    "pause": signal.pause,
    "local time": read_local_time,
    "zone": load_zone,
}.items():
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        endless()
    except TimeoutError as error:
        print(name, error, signal.getitimer(signal.ITIMER_REAL))

print(signal.alarm(100), signal.alarm(50), signal.alarm(0), signal.alarm(0))

ticks = []
signal.signal(signal.SIGALRM, lambda *_: ticks.append(1))
signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
start = time.monotonic()
time.sleep(0.1)
print("the sleep goes on:", time.monotonic() - start >= 0.1)
while len(ticks) < 3:
    signal.pause()
print(signal.setitimer(signal.ITIMER_REAL, 0)[1])

try:
    signal.setitimer(signal.ITIMER_REAL, -1)
except signal.ItimerError as error:
    print(error.strerror)

signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
os.kill(os.getpid(), signal.SIGUSR1)
# A shell starts a background job with this signal ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print("interrupted")
