// Gives the type codes of `struct`, `array` and `memoryview` the sizes that they have on 64-bit
// Linux. `l`, `n` and `P` would otherwise have four bytes, and so read the same data differently.

#include "guest.h"

// These mirror private types of CPython 3.14, as far as they are needed here.
typedef struct {
    char code;
    Py_ssize_t size, alignment;
    void *unpack, *pack;
} StructCode;

typedef struct {
    PyObject base;
    Py_ssize_t size, length;
    StructCode **first_code;
} Struct;

typedef struct {
    char code;
    int size;
    void *get, *set, *compare;
    const char *buffer_format;
    int is_integer, is_signed;
} ArrayCode;

typedef struct {
    PyVarObject base;
    char *items;
    Py_ssize_t allocated;
    ArrayCode *code;
} Array;

static int widened(int code) {
    if (code == 'l' || code == 'n') return 'q';
    return code == 'L' || code == 'N' || code == 'P' ? 'Q' : code;
}

// Makes the table entry behind a `Struct` of one code a copy of that behind another. CPython
// declares the table constant, but all of WebAssembly's memory is writable.
static PyObject *redefine_struct_code(PyObject *module, PyObject *arguments) {
    Struct *narrow, *wide;
    if (!PyArg_ParseTuple(arguments, "OO", &narrow, &wide)) return NULL;
    StructCode entry = **wide->first_code;
    entry.code = (*narrow->first_code)->code;
    **narrow->first_code = entry;
    Py_RETURN_NONE;
}

// Does the same for two empty arrays.
static PyObject *redefine_array_code(PyObject *module, PyObject *arguments) {
    Array *narrow, *wide;
    if (!PyArg_ParseTuple(arguments, "OO", &narrow, &wide)) return NULL;
    ArrayCode entry = *wide->code;
    entry.code = narrow->code->code;
    *narrow->code = entry;
    Py_RETURN_NONE;
}

// This says how the items of a pickled array are laid out.
int __real_typecode_to_mformat_code(int code);
int __wrap_typecode_to_mformat_code(int code) {
    return __real_typecode_to_mformat_code(code == 'l' || code == 'L' ? widened(code) : code);
}

// This is the part of `memoryview.cast` that reads the format.
int __real_cast_to_1D(PyObject *view, PyObject *format);
int __wrap_cast_to_1D(PyObject *view, PyObject *format) {
    Py_ssize_t length = PyUnicode_GET_LENGTH(format);
    bool is_one_code = length == 1 || (length == 2 && PyUnicode_READ_CHAR(format, 0) == '@');
    if (!is_one_code) return __real_cast_to_1D(view, format);
    PyObject *code = PyUnicode_FromOrdinal(widened(PyUnicode_READ_CHAR(format, length - 1)));
    int result = code ? __real_cast_to_1D(view, code) : -1;
    Py_XDECREF(code);
    return result;
}

PyMethodDef type_code_functions[] = {
    {"redefine_struct_code", redefine_struct_code, METH_VARARGS},
    {"redefine_array_code", redefine_array_code, METH_VARARGS},
    {0},
};
