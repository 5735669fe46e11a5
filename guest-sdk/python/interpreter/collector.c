// Decides when garbage is collected.
//
// CPython 3.14.0 collects old objects in increments. That takes quadratic time on a heap of small
// tuples and lets large garbage pile up, and 3.14.5 withdrew it. Here each automatic collection
// looks only at young objects, unless the heap has grown by a third since the last full one.

#include <malloc.h>

#include "guest.h"

#define LEAST_GROWTH_BYTES (8 << 20)

// These are CPython's own declarations, from headers that depend on the C library's version.
enum {
    YOUNG_OBJECTS = 0,
    ALL_OBJECTS = 2,
    BECAUSE_OF_ALLOCATION = 0,
    COLLECTION_SCHEDULED = 1 << 4
};
Py_ssize_t _PyGC_Collect(PyThreadState *thread, int generation, int reason);

static size_t heap_bytes;
// The size of the snapshot's heap, whose objects no collection looks at.
static size_t baseline_bytes;
// Nothing is collected for its size while a snapshot is being prepared.
static size_t next_full_collection_at = SIZE_MAX;
static bool is_full_collection_due;

static size_t after_more_growth(void) {
    size_t own_bytes = heap_bytes > baseline_bytes ? heap_bytes - baseline_bytes : 0;
    return __builtin_elementwise_add_sat(heap_bytes,
                                         Py_MAX(own_bytes / 3, (size_t)LEAST_GROWTH_BYTES));
}

void reset_heap_baseline(void) {
    baseline_bytes = heap_bytes;
    next_full_collection_at = after_more_growth();
    is_full_collection_due = false;
}

void __wrap__Py_RunGC(PyThreadState *thread) {
    if (!PyGC_IsEnabled()) return;
    bool is_full = is_full_collection_due;
    is_full_collection_due = false;
    _PyGC_Collect(thread, is_full ? ALL_OBJECTS : YOUNG_OBJECTS, BECAUSE_OF_ALLOCATION);
    next_full_collection_at = Py_MIN(next_full_collection_at, after_more_growth());
}

static void (*clear_without_result)(PyObject *);

static int clear_with_result(PyObject *object) {
    clear_without_result(object);
    return 0;
}

int mend_methodcaller(void) {
    PyTypeObject *type =
        (PyTypeObject *)PyImport_ImportModuleAttrString("operator", "methodcaller");
    if (!type) return -1;
    clear_without_result = (void (*)(PyObject *))type->tp_clear;
    type->tp_clear = clear_with_result;
    return 0;
}

static void *count(void *block) {
    heap_bytes += malloc_usable_size(block);
    if (heap_bytes > next_full_collection_at) {
        next_full_collection_at = after_more_growth();
        is_full_collection_due = true;
        // There is no current thread while CPython does what it expects to block.
        PyInterpreterState_ThreadHead(PyInterpreterState_Main())->eval_breaker |=
            COLLECTION_SCHEDULED;
    }
    return block;
}

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t size);
void *__real_aligned_alloc(size_t alignment, size_t size);
int __real_posix_memalign(void **block, size_t alignment, size_t size);
void __real_free(void *block);

void *__wrap_malloc(size_t size) { return count(__real_malloc(size)); }

void *__wrap_calloc(size_t items, size_t size) { return count(__real_calloc(items, size)); }

void *__wrap_aligned_alloc(size_t alignment, size_t size) {
    return count(__real_aligned_alloc(alignment, size));
}

int __wrap_posix_memalign(void **block, size_t alignment, size_t size) {
    int error = __real_posix_memalign(block, alignment, size);
    if (!error) count(*block);
    return error;
}

void *__wrap_realloc(void *old, size_t size) {
    size_t old_size = malloc_usable_size(old);
    void *new = __real_realloc(old, size);
    if (new) heap_bytes -= old_size;
    return count(new);
}

void __wrap_free(void *block) {
    heap_bytes -= malloc_usable_size(block);
    __real_free(block);
}
