// Passes requests to the host, and its replies back. Both are the JSON of the `Host` service.

#include "guest.h"

static PyObject *start_call(PyObject *module, PyObject *arguments) {
    unsigned id;
    const char *request;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(arguments, "Iy#", &id, &request, &length)) return NULL;
    host_start_call(id, request, length);
    Py_RETURN_NONE;
}

static PyObject *wait_any(PyObject *module, PyObject *timeout) {
    int64_t nanoseconds = timeout == Py_None ? -1 : PyLong_AsLongLong(timeout);
    if (PyErr_Occurred()) return NULL;
    uint32_t id;
    int32_t length = host_wait_any(nanoseconds, &id);
    // An alarm also ends the wait, and its handler may raise.
    if (length < 0) return PyErr_CheckSignals() < 0 ? NULL : Py_None;
    return Py_BuildValue("IN", id, take_message(length));
}

static PyObject *exchange(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    uint32_t id;
    char *request;
    Py_ssize_t size;
    if (count != 2) return PyErr_Format(PyExc_TypeError, "exchange takes an id and a request");
    if (PyLong_AsUInt32(arguments[0], &id) < 0 ||
        PyBytes_AsStringAndSize(arguments[1], &request, &size) < 0) {
        return NULL;
    }
    int32_t length = host_exchange(id, request, size);
    return length < 0 ? Py_None : take_message(length);
}

static PyObject *cancel(PyObject *module, PyObject *argument) {
    uint32_t id;
    if (PyLong_AsUInt32(argument, &id) < 0) return NULL;
    host_cancel(id);
    Py_RETURN_NONE;
}

PyMethodDef call_functions[] = {
    {"start_call", start_call, METH_VARARGS},
    {"wait_any", wait_any, METH_O},
    {"exchange", _PyCFunction_CAST(exchange), METH_FASTCALL},
    {"cancel", cancel, METH_O},
    {0},
};
