// Loads compiled extension modules.
//
// All of them were linked when the guest was built, into bundles that the host adds to a sandbox on
// request. The file of such a module holds only a line that says where its code is.

#include <stdio.h>

#include "guest.h"

void *dlopen(const char *path, int flags) {
    FILE *file = fopen(path, "r");
    if (!file) return NULL;
    char bundle[32];
    uintptr_t opener;
    bool is_ours = fscanf(file, "bundle %31s slot %lu", bundle, &opener) == 2;
    fclose(file);
    if (!is_ours) return NULL;
    host_load_bundle(bundle, strlen(bundle));
    // The opener returns the module's `PyInit_` function, which serves as the handle.
    return ((void *(*)(void))opener)();
}

void *dlsym(void *handle, const char *name) { return handle; }

char *dlerror(void) {
    return "the WASI sandbox cannot load a module that was compiled for another system";
}
