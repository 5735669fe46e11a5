"""The functions of `signal` and `os` for a timer and for a signal to the script itself."""

from __future__ import annotations

import errno
import math
import operator
import os
import signal
import sys
from time import monotonic

import _toolcell as host
from toolcell_wasi import scheduler

ITIMER_REAL, ITIMER_VIRTUAL, ITIMER_PROF = range(3)
# A longer timer rings after this time, which no run lasts.
_MAX_SECONDS = 1e9

# This is when the timer first rings on the monotonic clock, or None while it is not set.
_due: float | None = None
_interval = 0.0


class ItimerError(OSError):
    __module__ = "signal"


def _nanoseconds(seconds: float) -> int:
    return math.ceil(min(seconds, _MAX_SECONDS) * 1e9)


def getitimer(which: int, /) -> tuple[float, float]:
    """Returns the seconds until the timer rings, and its interval."""
    if which in (ITIMER_VIRTUAL, ITIMER_PROF):
        raise ItimerError(errno.ENOTSUP, "the WASI sandbox has only ITIMER_REAL")
    if which != ITIMER_REAL:
        raise ItimerError(errno.EINVAL, os.strerror(errno.EINVAL))
    if _due is None:
        return 0.0, 0.0
    left = _due - monotonic()
    return (left % _interval if left < 0 and _interval else max(left, 0.0)), _interval


def setitimer(which: int, seconds: float, interval: float = 0.0, /) -> tuple[float, float]:
    """Has SIGALRM sent after `seconds`, and then at each `interval`. Returns the old timer."""
    global _due, _interval
    old = getitimer(which)
    if seconds < 0 or interval < 0:
        raise ItimerError(errno.EINVAL, os.strerror(errno.EINVAL))
    delay, period = _nanoseconds(seconds), _nanoseconds(interval)
    _due, _interval = (monotonic() + seconds if seconds else None), float(interval)
    host.set_alarm(delay, period)
    return old


def alarm(seconds: int, /) -> int:
    """Has SIGALRM sent after `seconds`. Returns the seconds that the old alarm had left."""
    left, _ = setitimer(ITIMER_REAL, operator.index(seconds) % 2**32)
    return max(round(left), 1) if left else 0


def pause() -> None:
    """Waits until a signal has been handled."""
    while scheduler.receive(None) or signal.getsignal(signal.SIGALRM) == signal.SIG_IGN:
        pass


def kill(pid: int, number: int, /) -> None:
    """Sends a signal to the script, which is the only process."""
    if pid not in (0, os.getpid()):
        raise ProcessLookupError(errno.ESRCH, os.strerror(errno.ESRCH))
    if number == 0:
        return
    is_harmless = number in (signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH)
    if signal.getsignal(number) == signal.SIG_DFL and not is_harmless:
        os._exit(128 + number)
    signal.raise_signal(number)


def install() -> None:
    names = "ITIMER_PROF ITIMER_REAL ITIMER_VIRTUAL ItimerError alarm getitimer pause setitimer"
    for module in (signal, sys.modules["_signal"]):
        vars(module).update({name: globals()[name] for name in names.split()})
    vars(os)["kill"] = kill
