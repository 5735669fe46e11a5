// Hides, where that is safe, that sizes have only 32 bits here.
//
// `sys.maxsize` has its 64-bit value, since scripts use it as infinity. They also pass it to
// functions such as `csv.field_size_limit` to say "no limit", so it converts to the largest size.
// That would be a wrong answer where the number is more than a limit, so those places are exempt.

#include "guest.h"

// Code such as `sys.maxsize - 1` means no limit too.
#define NEARLY 1024

static bool needs_exact_size;

// Handles a conversion to a size that has failed.
static Py_ssize_t convert_infinity(PyObject *number) {
    if (needs_exact_size || !number || !PyLong_Check(number)) return -1;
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

// Wraps a function of CPython so that a size which does not fit raises OverflowError inside it.
#define WITH_EXACT_SIZES(Result, name, parameters, arguments)                                      \
    Result __real_##name parameters;                                                               \
    Result __wrap_##name parameters {                                                              \
        bool before = needs_exact_size;                                                            \
        needs_exact_size = true;                                                                   \
        Result result = __real_##name arguments;                                                   \
        needs_exact_size = before;                                                                 \
        return result;                                                                             \
    }

WITH_EXACT_SIZES(Py_ssize_t, range_length, (PyObject * range), (range))
WITH_EXACT_SIZES(Py_ssize_t, slot_sq_length, (PyObject * object), (object))
WITH_EXACT_SIZES(PyObject *, itertools_count,
                 (PyObject * type, PyObject *arguments, PyObject *keywords),
                 (type, arguments, keywords))
WITH_EXACT_SIZES(PyObject *, enum_new_impl, (PyObject * type, PyObject *iterable, PyObject *start),
                 (type, iterable, start))

// Returns whether an object is an integer that needs more than the given number of bits.
static bool is_wider_than(int bits, PyObject *object) {
    if (!PyLong_Check(object)) return false;
    int overflow;
    long long value = PyLong_AsLongLongAndOverflow(object, &overflow);
    return overflow || (bits == 32 && value != (int32_t)value);
}

// CPython keeps a range's length after its start, stop and step, and offers no way to read it.
static PyObject *length_of_range(PyObject *range) { return ((PyObject **)(range + 1))[3]; }

// This is `len`, except that it also knows lengths of 2**31 and more.
static PyObject *length_of(PyObject *module, PyObject *object) {
    Py_ssize_t length = PyObject_Size(object);
    if (length >= 0) return PyLong_FromSsize_t(length);
    if (!PyErr_ExceptionMatches(PyExc_OverflowError)) return NULL;
    PyObject *error = PyErr_GetRaisedException();
    PyObject *exact = PyRange_Check(object) ? Py_NewRef(length_of_range(object))
                                            : PyObject_CallMethod(object, "__len__", NULL);
    if (exact && is_wider_than(32, exact) && !is_wider_than(64, exact)) {
        Py_DECREF(error);
        return exact;
    }
    Py_XDECREF(exact);
    PyErr_SetRaisedException(error);
    return NULL;
}

// Calls a function of `toolcell_wasi.sizes`.
static PyObject *call_helper(const char *name, PyObject *const *arguments, size_t count,
                             PyObject *keywords) {
    PyObject *helper = PyImport_ImportModuleAttrString("toolcell_wasi.sizes", name);
    PyObject *result = helper ? PyObject_Vectorcall(helper, arguments, count, keywords) : NULL;
    Py_XDECREF(helper);
    return result;
}

// Returns whether the arguments of a bisection may need indexes of more than 32 bits.
static bool is_wide_search(PyObject *const *arguments, Py_ssize_t count, PyObject *keywords) {
    if (count < 2) return true;
    if (PyList_Check(arguments[0]) || PyTuple_Check(arguments[0])) return false;
    // Of other sequences, only a class written in Python can have so many items.
    if (!PyRange_Check(arguments[0]))
        return !PyType_HasFeature(Py_TYPE(arguments[0]), Py_TPFLAGS_IMMUTABLETYPE);
    bool is_wide = is_wider_than(32, length_of_range(arguments[0]));
    for (Py_ssize_t index = 2; index < count + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
         index++) {
        is_wide |= is_wider_than(32, arguments[index]);
    }
    return is_wide;
}

#define WITH_WIDE_INDEXES(name)                                                                    \
    PyObject *__real__bisect_##name(PyObject *, PyObject *const *, Py_ssize_t, PyObject *);        \
    PyObject *__wrap__bisect_##name(PyObject *module, PyObject *const *arguments,                  \
                                    Py_ssize_t count, PyObject *keywords) {                        \
        if (is_wide_search(arguments, count, keywords))                                            \
            return call_helper(#name, arguments, count, keywords);                                 \
        return __real__bisect_##name(module, arguments, count, keywords);                          \
    }

WITH_WIDE_INDEXES(bisect_left)
WITH_WIDE_INDEXES(bisect_right)
WITH_WIDE_INDEXES(insort_left)
WITH_WIDE_INDEXES(insort_right)

// A generator is seeded with the hash of a float, which depends on the width of a size.
int __real_random_seed(PyObject *generator, PyObject *seed);
int __wrap_random_seed(PyObject *generator, PyObject *seed) {
    if (!seed || !PyFloat_Check(seed)) return __real_random_seed(generator, seed);
    PyObject *number = call_helper("seed_of_float", &seed, 1, NULL);
    int result = number ? __real_random_seed(generator, number) : -1;
    Py_XDECREF(number);
    return result;
}

PyMethodDef size_functions[] = {
    {"len", length_of, METH_O,
     "len($module, obj, /)\n--\n\nReturn the number of items in a container."},
    {0},
};
