// What the files of this folder offer to each other.
//
// A function named `__wrap_NAME` takes the place of `NAME` in CPython and in the C library, and
// reaches the original as `__real_NAME`. The guest's linker arranges that.

#pragma once

#include <Python.h>
#include <stdbool.h>

#include "host.h"

// Each of these lists adds functions to the built-in module `_toolcell`.
extern PyMethodDef alarm_functions[];
extern PyMethodDef call_functions[];
extern PyMethodDef file_functions[];
extern PyMethodDef local_time_functions[];
extern PyMethodDef pbkdf2_functions[];
extern PyMethodDef process_functions[];
extern PyMethodDef size_functions[];
extern PyMethodDef snapshot_functions[];
extern PyMethodDef type_code_functions[];

// Puts off SIGALRM while Python code runs whose exceptions cannot be passed on.
void hold_alarm(bool should_hold);

// Returns the message of the given length that the host holds for the guest, as a string.
PyObject *take_message(size_t length);

void use_pool_allocator(void);
// While this is true, the next two functions may stand in for `PyObject_Malloc` and
// `PyObject_Free`.
extern bool is_pool_allocator_direct;
void *allocate_block(size_t size);
void free_block(void *address);
// Keeps later objects out of the pools that the snapshot's objects are in.
void retire_pools(void);
// Makes the garbage collector measure the heap's growth from its present size.
void reset_heap_baseline(void);
// Lets the garbage collector clear an `operator.methodcaller`. CPython 3.14.0 gives that function
// the wrong signature, and WebAssembly traps on such a call.
int mend_methodcaller(void);
// Arranges the heap so that a short script writes to few of its pages.
void seal_heap(void);
