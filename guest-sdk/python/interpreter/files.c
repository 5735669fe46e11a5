// Adds what WASI's files lack: permission bits, duplicate descriptors and a real current directory.

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest.h"

static mode_t creation_mask = 022;

static int fail_with(int error) {
    if (error) errno = error;
    return error ? -1 : 0;
}

// WASI has no field for the permission bits, so the host puts them in place of the device.
static int move_mode(int result, struct stat *found) {
    if (result == 0) {
        found->st_mode |= found->st_dev;
        found->st_dev = 1;
    }
    return result;
}

int __real_fstat(int descriptor, struct stat *found);
int __wrap_fstat(int descriptor, struct stat *found) {
    return move_mode(__real_fstat(descriptor, found), found);
}

int __real___wasilibc_nocwd_fstatat(int folder, const char *path, struct stat *found, int flags);
int __wrap___wasilibc_nocwd_fstatat(int folder, const char *path, struct stat *found, int flags) {
    return move_mode(__real___wasilibc_nocwd_fstatat(folder, path, found, flags), found);
}

int __wrap___wasilibc_nocwd_faccessat(int folder, const char *path, int wanted, int flags) {
    struct stat found;
    if (__wrap___wasilibc_nocwd_fstatat(folder, path, &found, flags & AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    return fail_with((wanted & X_OK) && !(found.st_mode & 0111) ? EACCES : 0);
}

static void set_creation_modes(mode_t file, mode_t folder) {
    host_set_creation_modes(file & 0777 & ~creation_mask, folder & 0777 & ~creation_mask);
}

// The host keeps the latest modes, so the usual ones are put back for `fopen`, which passes none.
static int after_creating(int result) {
    set_creation_modes(0666, 0777);
    return result;
}

int __real_openat(int folder, const char *path, int flags, ...);
int __wrap_openat(int folder, const char *path, int flags, ...) {
    if (!(flags & O_CREAT)) return __real_openat(folder, path, flags);
    va_list rest;
    va_start(rest, flags);
    set_creation_modes(va_arg(rest, mode_t), 0);
    va_end(rest);
    return after_creating(__real_openat(folder, path, flags));
}

int __wasilibc_open_nomode(const char *path, int flags);
int __wrap_open(const char *path, int flags, ...) {
    if (!(flags & O_CREAT)) return __wasilibc_open_nomode(path, flags);
    va_list rest;
    va_start(rest, flags);
    set_creation_modes(va_arg(rest, mode_t), 0);
    va_end(rest);
    return after_creating(__wasilibc_open_nomode(path, flags));
}

int __real_mkdir(const char *path, mode_t mode);
int __wrap_mkdir(const char *path, mode_t mode) {
    set_creation_modes(0, mode);
    return after_creating(__real_mkdir(path, mode));
}

int __real_mkdirat(int folder, const char *path, mode_t mode);
int __wrap_mkdirat(int folder, const char *path, mode_t mode) {
    set_creation_modes(0, mode);
    return after_creating(__real_mkdirat(folder, path, mode));
}

// The C library would keep the path as it is given, with its `..` and its links.
int __real_chdir(const char *path);
int __wrap_chdir(const char *path) {
    char resolved[PATH_MAX];
    return realpath(path, resolved) ? __real_chdir(resolved) : -1;
}

// The C library would take an empty path for the current directory, so that it would exist.
int __real___wasilibc_find_relpath_alloc(const char *path, const char **prefix, char **rest,
                                         size_t *size, int can_grow);
int __wrap___wasilibc_find_relpath_alloc(const char *path, const char **prefix, char **rest,
                                         size_t *size, int can_grow) {
    return *path ? __real___wasilibc_find_relpath_alloc(path, prefix, rest, size, can_grow)
                 : fail_with(ENOENT);
}

int dup2(int descriptor, int wanted) {
    int copy;
    return fail_with(wanted < 0 ? EBADF : host_duplicate(descriptor, wanted, &copy)) ? -1 : copy;
}

int dup(int descriptor) {
    int copy;
    return fail_with(host_duplicate(descriptor, -1, &copy)) ? -1 : copy;
}

static PyObject *descriptor_or_error(int descriptor) {
    return descriptor < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(descriptor);
}

static PyObject *os_dup(PyObject *module, PyObject *argument) {
    int descriptor = PyLong_AsInt(argument);
    return PyErr_Occurred() ? NULL : descriptor_or_error(dup(descriptor));
}

static PyObject *os_dup2(PyObject *module, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"fd", "fd2", "inheritable", NULL};
    int descriptor, wanted, is_inheritable;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "ii|p", names, &descriptor, &wanted,
                                     &is_inheritable)) {
        return NULL;
    }
    return descriptor_or_error(dup2(descriptor, wanted));
}

static PyObject *os_umask(PyObject *module, PyObject *argument) {
    int mask = PyLong_AsInt(argument);
    if (PyErr_Occurred()) return NULL;
    mode_t old = creation_mask;
    creation_mask = mask & 0777;
    return PyLong_FromLong(after_creating(old));
}

// Changes the mode of a path below a descriptor, or with an empty path that of the descriptor. It
// returns an error number.
static PyObject *change_mode(PyObject *module, PyObject *arguments) {
    int descriptor, mode;
    const char *path;
    if (!PyArg_ParseTuple(arguments, "iyi", &descriptor, &path, &mode)) return NULL;
    return PyLong_FromLong(host_change_mode(descriptor, path, strlen(path), mode & 0777));
}

static PyObject *is_writable(PyObject *module, PyObject *argument) {
    Py_ssize_t length;
    const char *path = PyUnicode_AsUTF8AndSize(argument, &length);
    return path ? PyBool_FromLong(host_is_writable(path, length)) : NULL;
}

PyMethodDef file_functions[] = {
    {"dup", os_dup, METH_O},
    {"dup2", _PyCFunction_CAST(os_dup2), METH_VARARGS | METH_KEYWORDS},
    {"umask", os_umask, METH_O},
    {"change_mode", change_mode, METH_VARARGS},
    {"is_writable", is_writable, METH_O},
    {0},
};
