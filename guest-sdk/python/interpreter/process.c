// What a script knows of its own process: its environment and its CPU time.

#include <sys/times.h>
#include <time.h>
#include <unistd.h>
#include <wasi/api.h>
#include <wasi/libc-environ.h>

#include "guest.h"

static uint64_t cpu_time(void) {
    __wasi_timestamp_t nanoseconds = 0;
    return __wasi_clock_time_get(__WASI_CLOCKID_PROCESS_CPUTIME_ID, 1, &nanoseconds) ? 0
                                                                                     : nanoseconds;
}

// The C library's own versions of these two count the time that has passed instead.
clock_t clock(void) { return cpu_time(); }

clock_t times(struct tms *usage) {
    *usage = (struct tms){.tms_utime = cpu_time()};
    __wasi_timestamp_t now = 0;
    return __wasi_clock_time_get(__WASI_CLOCKID_MONOTONIC, 1, &now) ? 0 : now;
}

static PyObject *cpu_nanoseconds(PyObject *module, PyObject *unused) {
    return PyLong_FromUInt64(cpu_time());
}

// Replaces the snapshot's variables with this sandbox's, in the C library and in the given dict.
static PyObject *load_environment(PyObject *module, PyObject *variables) {
    __wasilibc_deinitialize_environ();
    PyDict_Clear(variables);
    for (char **entry = __wasilibc_get_environ(); *entry; entry++) {
        const char *separator = strchr(*entry, '=');
        PyObject *name = PyBytes_FromStringAndSize(*entry, separator - *entry);
        PyObject *value = PyBytes_FromString(separator + 1);
        bool failed = !name || !value || PyDict_SetItem(variables, name, value) < 0;
        Py_XDECREF(name);
        Py_XDECREF(value);
        if (failed) return NULL;
    }
    Py_RETURN_NONE;
}

static PyObject *unsupported(PyObject *module, PyObject *feature) {
    Py_ssize_t length;
    const char *name = PyUnicode_AsUTF8AndSize(feature, &length);
    if (!name) return NULL;
    host_unsupported(name, length);
    Py_RETURN_NONE;
}

PyMethodDef process_functions[] = {
    {"cpu_nanoseconds", cpu_nanoseconds, METH_NOARGS},
    {"load_environment", load_environment, METH_O},
    {"unsupported", unsupported, METH_O},
    {0},
};
