// Starts CPython, and passes the host's two requests on to `toolcell_wasi.app`.

#define Py_BUILD_CORE_MODULE
#include "guest.h"

#include <internal/pycore_pyhash.h>
#include <internal/pycore_tstate.h>

// The stack starts at address zero and grows towards it. These leave room to raise RecursionError.
#define STACK_SOFT_LIMIT (256 << 10)
#define STACK_HARD_LIMIT (32 << 10)

#define EXPORT(name) __attribute__((visibility("default"))) toolcell_export_##name

static PyObject *app;

static int add_functions(PyObject *module) {
    PyMethodDef *lists[] = {
        alarm_functions,      call_functions,     file_functions,
        local_time_functions, pbkdf2_functions,   process_functions,
        size_functions,       snapshot_functions, type_code_functions,
    };
    for (size_t index = 0; index < Py_ARRAY_LENGTH(lists); index++) {
        if (PyModule_AddFunctions(module, lists[index]) < 0) return -1;
    }
    return 0;
}

static PyObject *make_module(void) {
    static PyModuleDef_Slot slots[] = {{Py_mod_exec, add_functions}, {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_toolcell", .m_slots = slots};
    return PyModuleDef_Init(&definition);
}

static void check(PyStatus status) {
    if (PyStatus_Exception(status)) Py_ExitStatusException(status);
}

static PyObject *or_exit(PyObject *result) {
    if (!result) {
        PyErr_Print();
        _Exit(1);
    }
    return result;
}

// The key decides the order of a set of strings. It is the same in every release, so that a stored
// run which goes through such a set makes its calls in the same order when it is resumed.
PyStatus __wrap__Py_HashRandomization_Init(const PyConfig *config) {
    static const uint64_t key[] = {0xac6c63dc71d52fa2, 0x8037e256a4295402, 0xec69494e6dfe0317};
    memcpy(&_Py_HashSecret, key, sizeof key);
    return PyStatus_Ok();
}

static void start_python(void) {
    PyPreConfig early;
    PyPreConfig_InitPythonConfig(&early);
    early.utf8_mode = 1;
    check(Py_PreInitialize(&early));
    use_pool_allocator();
    PyImport_AppendInittab("_toolcell", make_module);

    PyConfig config;
    PyConfig_InitPythonConfig(&config);
    // Output that waits in a buffer would be lost when a limit ends the script.
    config.buffered_stdio = 0;
    config.install_signal_handlers = 0;
    config.write_bytecode = 0;
    config.user_site_directory = 0;
    check(PyConfig_SetString(&config, &config.home, L"/usr/local"));
    check(PyConfig_SetString(&config, &config.pythonpath_env, L"/usr/local/lib/toolcell"));
    check(Py_InitializeFromConfig(&config));

    // CPython cannot find out how large the stack is, and assumes a very small one.
    _PyThreadStateImpl *thread = (_PyThreadStateImpl *)PyThreadState_Get();
    thread->c_stack_soft_limit = STACK_SOFT_LIMIT;
    thread->c_stack_hard_limit = STACK_HARD_LIMIT;

    if (mend_methodcaller() < 0) or_exit(NULL);
    app = or_exit(PyImport_ImportModule("toolcell_wasi.app"));
}

PyObject *take_message(size_t length) {
    char *bytes = PyMem_Malloc(length);
    if (!bytes) return PyErr_NoMemory();
    host_take_message(bytes);
    PyObject *text = PyUnicode_DecodeUTF8(bytes, length, NULL);
    PyMem_Free(bytes);
    return text;
}

// Gets the memory ready to be kept as a snapshot. The message names the modules to import first.
void EXPORT(prepare)(size_t length) {
    if (!app) start_python();
    Py_DECREF(or_exit(PyObject_CallMethod(app, "prepare", "N", or_exit(take_message(length)))));
    seal_heap();
}

// Runs the `Program` in the message, and gives the host its `Completion`.
void EXPORT(execute)(size_t length) {
    PyObject *program = take_message(length);
    PyObject *completion = program ? PyObject_CallMethod(app, "execute", "N", program) : NULL;
    Py_ssize_t size;
    const char *json = completion ? PyUnicode_AsUTF8AndSize(completion, &size) : NULL;
    // The runner catches all that a script raises, so the script has broken the runner itself.
    if (!json) abort();
    host_finish(json, size);
    Py_DECREF(completion);
}
