// Converts arrays of the 64-bit default integer to the 32-bit type that numpy indexes with.
#ifndef NARROW_INDICES_H
#define NARROW_INDICES_H

#include "numpy/arrayobject.h"

static inline int needs_narrowing(PyObject *indices) {
    if (!PyArray_Check(indices)) {
        return 0;
    }
    int type = PyArray_TYPE((PyArrayObject *)indices);
    return PyTypeNum_ISINTEGER(type) && !PyArray_CanCastSafely(type, NPY_INTP);
}

// The loop has no branch, so that it is vectorised.
static inline int copy_if_all_fit(const npy_int64 *from, npy_intp *to, npy_intp count) {
    npy_uint64 offsets = 0;
    for (npy_intp i = 0; i < count; i++) {
        offsets |= (npy_uint64)from[i] - NPY_MIN_INTP;
        to[i] = (npy_intp)from[i];
    }
    return offsets <= NPY_MAX_UINTP;
}

// Returns a new array of intp, or NULL with `error` raised if a value does not fit. A plain cast
// would turn the index 2**32 into 0.
static inline PyArrayObject *narrow_indices(PyArrayObject *indices, PyObject *error) {
    int flags = NPY_ARRAY_FORCECAST | NPY_ARRAY_ALIGNED;
    flags |= PyArray_ISFORTRAN(indices) ? NPY_ARRAY_F_CONTIGUOUS : NPY_ARRAY_C_CONTIGUOUS;
    PyArrayObject *wide =
        (PyArrayObject *)PyArray_FromArray(indices, PyArray_DescrFromType(NPY_INT64), flags);
    if (wide == NULL) {
        return NULL;
    }
    // A subclass is kept, because choose() returns the class of its indices.
    PyArray_Descr *intp = PyArray_DescrFromType(NPY_INTP);
    PyArrayObject *narrow = (PyArrayObject *)PyArray_NewLikeArray(wide, NPY_ANYORDER, intp, 1);
    if (narrow && !copy_if_all_fit(PyArray_DATA(wide), PyArray_DATA(narrow), PyArray_SIZE(wide))) {
        PyErr_SetString(error, "an index is out of bounds for a 32-bit address space");
        Py_CLEAR(narrow);
    }
    Py_DECREF(wide);
    return narrow;
}

// Acts as PyArray_FromAny with the type intp, but also takes wider integers whose values fit.
static inline PyArrayObject *indices_from_any(PyObject *indices, int min_depth, int max_depth,
                                              int flags, PyObject *error) {
    PyObject *source = needs_narrowing(indices)
                           ? (PyObject *)narrow_indices((PyArrayObject *)indices, error)
                           : Py_NewRef(indices);
    if (source == NULL) {
        return NULL;
    }
    PyObject *result =
        PyArray_FromAny(source, PyArray_DescrFromType(NPY_INTP), min_depth, max_depth, flags, NULL);
    Py_DECREF(source);
    return (PyArrayObject *)result;
}

#endif
