// One of numpy's modules raises a flag and another reads it, so the flags live in libc++.so, the
// only library of ours that every module can import from.
__attribute__((visibility("default"))) int soft_float_flags;
