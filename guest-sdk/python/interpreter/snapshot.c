// Gets the heap ready for a snapshot. Each page that a script writes to has to be copied for it and
// restored after it, so the aim is that it writes to few.

#include "guest.h"

// A short script fits in this much room, and so never has to grow the memory.
#define SPARE_BYTES (2 << 20)

// Makes an object immortal, and adds it to the list of those whose references are yet to be
// followed.
static int make_immortal(PyObject *object, void *pending) {
    if (!object || _Py_IsImmortal(object) || PyFrame_Check(object) || object == pending) return 0;
    // An interned string also records in its own state whether it is mortal.
    if (PyUnicode_CheckExact(object) && PyUnicode_CHECK_INTERNED(object)) {
        ((PyASCIIObject *)object)->state.interned = SSTATE_INTERNED_IMMORTAL;
    }
    object->ob_refcnt = _Py_IMMORTAL_INITIAL_REFCNT;
    return PyList_Append(pending, object);
}

static int follow_references(PyObject *object, PyObject *pending) {
    int failed = 0;
    // The collector does not follow those references that cannot be part of a cycle.
    if (PyCode_Check(object)) {
        PyCodeObject *code = (PyCodeObject *)object;
        PyObject *parts[] = {code->co_consts, code->co_names,    code->co_localsplusnames,
                             code->co_name,   code->co_qualname, code->co_filename};
        for (size_t index = 0; index < Py_ARRAY_LENGTH(parts); index++) {
            failed |= make_immortal(parts[index], pending);
        }
    } else if (PyDict_Check(object)) {
        PyObject *key;
        for (Py_ssize_t position = 0; PyDict_Next(object, &position, &key, NULL);) {
            failed |= make_immortal(key, pending);
        }
    }
    if (PyObject_IS_GC(object))
        failed |= Py_TYPE(object)->tp_traverse(object, make_immortal, pending);
    return failed;
}

// Stops the counting of references to the listed objects and to all that they lead to, since a
// changed count would dirty a page.
static PyObject *immortalize(PyObject *module, PyObject *roots) {
    PyObject *pending = PyList_New(0);
    int failed = !pending || PyList_Type.tp_traverse(roots, make_immortal, pending);
    for (Py_ssize_t index = 0; !failed && index < PyList_GET_SIZE(pending); index++) {
        failed = follow_references(PyList_GET_ITEM(pending, index), pending);
    }
    Py_XDECREF(pending);
    return failed ? NULL : Py_None;
}

void seal_heap(void) {
    // Using up the gaps between the snapshot's blocks makes a script's blocks follow each other.
    char *volatile spare = malloc(SPARE_BYTES);
    for (size_t size = 64 << 10; size >= 4; size /= 4) {
        for (char *volatile gap = NULL; gap < spare;) gap = malloc(size);
    }
    free(spare);
    retire_pools();
    reset_heap_baseline();
}

PyMethodDef snapshot_functions[] = {{"immortalize", immortalize, METH_O}, {0}};
