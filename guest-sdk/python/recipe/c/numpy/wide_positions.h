// Returns positions, such as the results of argsort and nonzero, as 64-bit integers.
//
// numpy finds them in the 32-bit type that it indexes with, in which a script's arithmetic would
// wrap silently. pandas still gets arrays of that type, since its compiled code takes no other.
#ifndef WIDE_POSITIONS_H
#define WIDE_POSITIONS_H

#include <string.h>

#include "numpy/arrayobject.h"

static inline int is_in_package(const char *module, const char *package) {
    size_t length = strlen(package);
    return strncmp(module, package, length) == 0 && (!module[length] || module[length] == '.');
}

static inline const char *module_of(PyFrameObject *frame) {
    PyObject *globals = PyFrame_GetGlobals(frame);
    PyObject *name = PyDict_GetItemString(globals, "__name__");
    // The frame keeps its globals alive, and so the name.
    Py_DECREF(globals);
    return name && PyUnicode_Check(name) && PyUnicode_IS_ASCII(name) ? PyUnicode_DATA(name) : "";
}

// Whether the nearest caller outside numpy is pandas. `pandas.core.apply` does not count, since it
// calls a script's function and returns the result to the script, as in `frame.apply(np.argsort)`.
static inline int is_called_by_pandas(void) {
    PyFrameObject *frame = (PyFrameObject *)Py_XNewRef(PyEval_GetFrame());
    while (frame && is_in_package(module_of(frame), "numpy")) {
        Py_SETREF(frame, PyFrame_GetBack(frame));
    }
    const char *module = frame ? module_of(frame) : "";
    int found = is_in_package(module, "pandas") && !is_in_package(module, "pandas.core.apply");
    Py_XDECREF(frame);
    return found;
}

// Returns a copy of an array of positions, or of a tuple of them. A subclass is kept.
static inline PyObject *copy_as_int64(PyObject *positions) {
    if (!PyTuple_Check(positions)) {
        PyArrayObject *array = (PyArrayObject *)positions;
        return PyArray_CastToType(array, PyArray_DescrFromType(NPY_INT64),
                                  PyArray_ISFORTRAN(array));
    }
    PyObject *copies = PyTuple_New(PyTuple_GET_SIZE(positions));
    for (Py_ssize_t i = 0; copies && i < PyTuple_GET_SIZE(positions); i++) {
        PyObject *item = PyTuple_GET_ITEM(positions, i);
        // unravel_index gives a tuple of scalars for one index.
        PyObject *array = PyArray_FROM_O(item);
        PyObject *copy = array ? PyArray_Return((PyArrayObject *)copy_as_int64(array)) : NULL;
        Py_XDECREF(array);
        if (copy == NULL) {
            Py_CLEAR(copies);
        } else {
            PyTuple_SET_ITEM(copies, i, copy);
        }
    }
    return copies;
}

// Takes over a new reference to a function's result, which is NULL if that function has failed.
static inline PyObject *wide_positions(void *result) {
    PyObject *positions = result;
    int is_scalar = positions && PyArray_Check(positions) && PyArray_NDIM(result) == 0;
    if (is_scalar || (positions && !is_called_by_pandas())) {
        Py_SETREF(positions, copy_as_int64(positions));
    }
    return positions;
}

#endif
