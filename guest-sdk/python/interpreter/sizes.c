// Hides, where that is safe, that sizes have only 32 bits here.
//
// `sys.maxsize` has its 64-bit value, since scripts use it as infinity. They also pass it to
// functions such as `csv.field_size_limit` to say "no limit", so it converts to the largest size.

#include "guest.h"

// Code such as `sys.maxsize - 1` means no limit too.
#define NEARLY 1024

// Handles a conversion to a size that has failed.
static Py_ssize_t convert_infinity(PyObject *number) {
    if (!number || !PyLong_Check(number)) return -1;
    PyObject *error = PyErr_GetRaisedException();
    int overflow;
    long long value = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (value <= INT64_MAX - NEARLY && value >= INT64_MIN + NEARLY) {
        PyErr_SetRaisedException(error);
        return -1;
    }
    Py_DECREF(error);
    return value > 0 ? PY_SSIZE_T_MAX - (INT64_MAX - value) : PY_SSIZE_T_MIN + (value - INT64_MIN);
}

Py_ssize_t __real_PyLong_AsSsize_t(PyObject *number);
Py_ssize_t __wrap_PyLong_AsSsize_t(PyObject *number) {
    Py_ssize_t size = __real_PyLong_AsSsize_t(number);
    return size == -1 && PyErr_Occurred() ? convert_infinity(number) : size;
}

// This is `len`, except that it also knows the length of a range of more than 2**31 numbers.
static PyObject *length_of(PyObject *module, PyObject *object) {
    Py_ssize_t length = PyObject_Size(object);
    if (length >= 0) return PyLong_FromSsize_t(length);
    if (!PyRange_Check(object) || !PyErr_ExceptionMatches(PyExc_OverflowError)) return NULL;
    PyObject *error = PyErr_GetRaisedException();
    // CPython keeps a range's length after its start, stop and step, and offers no way to read it.
    PyObject *exact = ((PyObject **)(object + 1))[3];
    int overflow;
    PyLong_AsLongLongAndOverflow(exact, &overflow);
    if (overflow) {
        PyErr_SetRaisedException(error);
        return NULL;
    }
    Py_DECREF(error);
    return Py_NewRef(exact);
}

PyMethodDef size_functions[] = {
    {"len", length_of, METH_O, "len($module, obj, /)\n--\n\nReturn the number of items in a container."},
    {0},
};
