// Lets the C library know of time zones. All of its functions for local time ask one function about
// the zone, which always answers UTC. Here that asks `toolcell_wasi.local_time` instead.

#include "guest.h"

// This stays NULL while the zone is UTC.
static PyObject *describe_time;

void __real___secs_to_zone(long long seconds, int is_local, int *is_summer, int *offset,
                           long *other_offset, const char **name);
void __wrap___secs_to_zone(long long seconds, int is_local, int *is_summer, int *offset,
                           long *other_offset, const char **name) {
    __real___secs_to_zone(seconds, is_local, is_summer, offset, other_offset, name);
    if (!describe_time) return;
    // SQLite and others call this while they have released the interpreter's lock.
    PyGILState_STATE lock = PyGILState_Ensure();
    PyObject *earlier_error = PyErr_GetRaisedException();
    // An exception from a signal's handler could not be passed on from here.
    hold_alarm(true);
    PyObject *answer = PyObject_CallFunction(describe_time, "Li", seconds, is_local);
    hold_alarm(false);
    long unwanted;
    if (answer)
        PyArg_ParseTuple(answer, "pils", is_summer, offset, other_offset ? other_offset : &unwanted,
                         name);
    if (PyErr_Occurred()) PyErr_WriteUnraisable(describe_time);
    Py_XDECREF(answer);
    PyErr_SetRaisedException(earlier_error);
    PyGILState_Release(lock);
}

// Takes None for UTC, or a function of the seconds since the epoch and of whether they are local.
// That returns whether it is summer time, the offset, the offset in the other season and the zone's
// abbreviation. The abbreviation must stay alive, since the C library keeps its address.
static PyObject *set_time_zone(PyObject *module, PyObject *function) {
    Py_XSETREF(describe_time, function == Py_None ? NULL : Py_NewRef(function));
    Py_RETURN_NONE;
}

PyMethodDef local_time_functions[] = {{"set_time_zone", set_time_zone, METH_O}, {0}};
