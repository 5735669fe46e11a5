// An allocator for small objects. This build of CPython has none, and takes every one from malloc.
//
// Blocks of one size share a pool. A pool that becomes empty goes back to malloc, so that memory
// which held small objects can hold a large one later.

#include "guest.h"

#define POOL_BYTES (16 << 10)
// malloc keeps a header before each block, and leaving room for it lets pools follow each other.
#define USABLE_POOL_BYTES (POOL_BYTES - 16)
#define SIZE_STEP 16
#define LARGEST_BLOCK 512
#define SIZE_COUNT (LARGEST_BLOCK / SIZE_STEP)

typedef struct Block {
    struct Block *next;
} Block;

typedef struct Pool {
    // This is NULL only when the pool is full.
    _Alignas(SIZE_STEP) Block *free_blocks;
    size_t blocks_in_use;
    size_t block_bytes;
    // The blocks from this offset on have never been used, so their pages may still be untouched.
    size_t unused_offset;
    struct Pool *next, *previous;
} Pool;

enum { NO_POOL, LIVE_POOL, RETIRED_POOL };

// This says what each stretch of the address space holds.
static uint8_t pool_states[(1ull << 32) / POOL_BYTES];
// For each size, this lists the pools that have a free block.
static Pool *available[SIZE_COUNT];

static uint8_t *state_of(void *address) { return &pool_states[(uintptr_t)address / POOL_BYTES]; }

static Pool *pool_of(void *block) { return (Pool *)((uintptr_t)block & -POOL_BYTES); }

static void add_to_list(Pool *pool) {
    Pool **first = &available[pool->block_bytes / SIZE_STEP - 1];
    pool->previous = NULL;
    pool->next = *first;
    if (*first) (*first)->previous = pool;
    *first = pool;
}

static void remove_from_list(Pool *pool) {
    if (pool->next) pool->next->previous = pool->previous;
    *(pool->previous ? &pool->previous->next : &available[pool->block_bytes / SIZE_STEP - 1]) =
        pool->next;
}

// Gives a pool whose free blocks have run out its next unused one, or marks it as full.
static void extend(Pool *pool) {
    if (pool->unused_offset + pool->block_bytes > USABLE_POOL_BYTES) return remove_from_list(pool);
    pool->free_blocks = (Block *)((char *)pool + pool->unused_offset);
    pool->free_blocks->next = NULL;
    pool->unused_offset += pool->block_bytes;
}

__attribute__((noinline)) static Pool *add_pool(size_t block_bytes) {
    Pool *pool = aligned_alloc(POOL_BYTES, USABLE_POOL_BYTES);
    if (!pool) return NULL;
    *pool = (Pool){.block_bytes = block_bytes, .unused_offset = sizeof(Pool)};
    *state_of(pool) = LIVE_POOL;
    add_to_list(pool);
    extend(pool);
    return pool;
}

__attribute__((always_inline)) void *allocate_block(size_t size) {
    // A size of zero wraps round, and so goes to malloc too.
    size_t index = (size - 1) / SIZE_STEP;
    if (index >= SIZE_COUNT) return malloc(size ? size : 1);
    Pool *pool = available[index];
    if (!pool && !(pool = add_pool((index + 1) * SIZE_STEP))) return NULL;
    Block *block = pool->free_blocks;
    pool->blocks_in_use++;
    if (!(pool->free_blocks = block->next)) extend(pool);
    return block;
}

__attribute__((always_inline)) void free_block(void *address) {
    uint8_t state = *state_of(address);
    if (state != LIVE_POOL) {
        if (state == NO_POOL) free(address);
        return;
    }
    Pool *pool = pool_of(address);
    Block *block = address;
    if (!(block->next = pool->free_blocks)) add_to_list(pool);
    pool->free_blocks = block;
    // The last pool of a size is kept, or a loop would make and free one in each round.
    if (--pool->blocks_in_use == 0 && (pool->next || pool->previous)) {
        remove_from_list(pool);
        *state_of(pool) = NO_POOL;
        free(pool);
    }
}

static void *allocate(void *context, size_t size) { return allocate_block(size); }

static void release(void *context, void *address) { free_block(address); }

static void *allocate_zeroed(void *context, size_t count, size_t size) {
    // CPython has already checked that the product does not overflow.
    size_t total = count * size;
    if (total > LARGEST_BLOCK) return calloc(1, total);
    void *block = allocate(context, total);
    return block ? memset(block, 0, total) : NULL;
}

static void *reallocate(void *context, void *old, size_t size) {
    if (!old) return allocate(context, size);
    if (*state_of(old) == NO_POOL) return realloc(old, size ? size : 1);
    size_t old_size = pool_of(old)->block_bytes;
    if (size <= old_size && size > old_size / 2) return old;
    void *new = allocate(context, size);
    if (new) {
        memcpy(new, old, Py_MIN(size, old_size));
        release(context, old);
    }
    return new;
}

// CPython reaches its allocator through a pointer, which is slow in WebAssembly. These functions go
// there directly, unless `tracemalloc` has put its own allocator in between.
bool is_pool_allocator_direct;

void __real_PyMem_SetAllocator(PyMemAllocatorDomain domain, PyMemAllocatorEx *allocator);
void __wrap_PyMem_SetAllocator(PyMemAllocatorDomain domain, PyMemAllocatorEx *allocator) {
    __real_PyMem_SetAllocator(domain, allocator);
    if (domain != PYMEM_DOMAIN_RAW) is_pool_allocator_direct = allocator->malloc == allocate;
}

#define DIRECT_ALLOCATOR(family)                                                                   \
    void *__real_##family##_Malloc(size_t size);                                                   \
    void *__wrap_##family##_Malloc(size_t size) {                                                  \
        bool is_direct = is_pool_allocator_direct && size <= LARGEST_BLOCK;                        \
        return is_direct ? allocate_block(size) : __real_##family##_Malloc(size);                  \
    }                                                                                              \
    void __real_##family##_Free(void *address);                                                    \
    void __wrap_##family##_Free(void *address) {                                                   \
        is_pool_allocator_direct ? free_block(address) : __real_##family##_Free(address);          \
    }

DIRECT_ALLOCATOR(PyMem)
DIRECT_ALLOCATOR(PyObject)

void use_pool_allocator(void) {
    PyMemAllocatorEx allocator = {NULL, allocate, allocate_zeroed, reallocate, release};
    PyMem_SetAllocator(PYMEM_DOMAIN_MEM, &allocator);
    PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &allocator);
}

void retire_pools(void) {
    for (size_t index = 0; index < sizeof pool_states; index++) {
        if (pool_states[index] == LIVE_POOL) pool_states[index] = RETIRED_POOL;
    }
    for (size_t index = 0; index < SIZE_COUNT; index++) {
        available[index] = NULL;
        add_pool((index + 1) * SIZE_STEP);
    }
}
