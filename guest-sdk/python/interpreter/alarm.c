// Delivers SIGALRM. WASI has no signals, so when the time has come the host sets a flag here, and
// the bit that makes the interpreter look for signals.

#include <errno.h>
#include <signal.h>
#include <time.h>

#include "guest.h"

// This is `_PY_SIGNALS_PENDING_BIT`, from a header that depends on the C library's version.
#define SIGNALS_PENDING (1 << 1)
// This is what a shell reports for a process that the signal has ended.
#define EXIT_BY_ALARM (128 + 14)

static volatile uint32_t is_due;
static uint64_t interval_nanoseconds;
static bool is_held;

void hold_alarm(bool should_hold) {
    is_held = should_hold;
    if (is_due && !is_held) PyThreadState_Get()->eval_breaker |= SIGNALS_PENDING;
}

static void ask_host(uint64_t nanoseconds) {
    host_set_alarm(nanoseconds, &is_due, &PyThreadState_Get()->eval_breaker, SIGNALS_PENDING);
}

__attribute__((noinline)) static void deliver(void) {
    if (is_held) return;
    is_due = 0;
    if (interval_nanoseconds) ask_host(interval_nanoseconds);
    if (PyOS_getsig(SIGALRM) == SIG_DFL) _Exit(EXIT_BY_ALARM);
    raise(SIGALRM);
}

int __real__Py_HandlePending(PyThreadState *thread);
int __wrap__Py_HandlePending(PyThreadState *thread) {
    if (is_due) deliver();
    return __real__Py_HandlePending(thread);
}

int __real_PyErr_CheckSignals(void);
int __wrap_PyErr_CheckSignals(void) {
    if (is_due) deliver();
    return __real_PyErr_CheckSignals();
}

// The C library reports every failure of a sleep as ENOTSUP, and CPython waits for EINTR.
int __real_clock_nanosleep(clockid_t clock, int flags, const struct timespec *time,
                           struct timespec *left);
int __wrap_clock_nanosleep(clockid_t clock, int flags, const struct timespec *time,
                           struct timespec *left) {
    int error = is_due ? 0 : __real_clock_nanosleep(clock, flags, time, left);
    return is_due ? EINTR : error;
}

// Takes the nanoseconds until the first signal and between later ones. Zero stands for none.
static PyObject *set_alarm(PyObject *module, PyObject *arguments) {
    unsigned long long delay, interval;
    if (!PyArg_ParseTuple(arguments, "KK", &delay, &interval)) return NULL;
    interval_nanoseconds = delay ? interval : 0;
    ask_host(delay);
    Py_RETURN_NONE;
}

PyMethodDef alarm_functions[] = {{"set_alarm", set_alarm, METH_VARARGS}, {0}};
