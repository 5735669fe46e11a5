// The functions that the host offers in addition to WASI preview 1.
// `sandboxes/wasi/src/python/imports.rs` implements them, and describes each.

#pragma once

#include <stddef.h>
#include <stdint.h>

#define HOST_IMPORT(name) __attribute__((import_module("toolcell"), import_name(#name))) host_##name

void HOST_IMPORT(take_message)(char *buffer);
void HOST_IMPORT(finish)(const char *completion, size_t length);

void HOST_IMPORT(start_call)(uint32_t id, const char *request, size_t length);
int32_t HOST_IMPORT(wait_any)(int64_t timeout_nanoseconds, uint32_t *id);
int32_t HOST_IMPORT(exchange)(uint32_t id, const char *request, size_t length);
void HOST_IMPORT(cancel)(uint32_t id);

int HOST_IMPORT(duplicate)(int descriptor, int wanted, int *copy);
int HOST_IMPORT(change_mode)(int descriptor, const char *path, size_t length, uint32_t mode);
void HOST_IMPORT(set_creation_modes)(uint32_t file, uint32_t folder);
int HOST_IMPORT(is_writable)(const char *path, size_t length);

void HOST_IMPORT(load_bundle)(const char *name, size_t length);
void HOST_IMPORT(set_alarm)(uint64_t nanoseconds, volatile void *first, volatile void *second,
                            uint32_t bits);
void HOST_IMPORT(unsupported)(const char *feature, size_t length);
