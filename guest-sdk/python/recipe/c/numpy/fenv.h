// Floating-point flags kept in a variable, since wasm has none. This header hides the C library's,
// whose functions do nothing.
#ifndef SOFT_FENV_H
#define SOFT_FENV_H

#include_next <fenv.h>

#define FE_DIVBYZERO 1
#define FE_OVERFLOW 2
#define FE_UNDERFLOW 4
#define FE_INVALID 8

#ifdef __cplusplus
extern "C" int soft_float_flags;
#else
extern int soft_float_flags;
#endif

static inline int soft_raise_flags(int flags) {
    soft_float_flags |= flags;
    return 0;
}

static inline int soft_clear_flags(int flags) {
    soft_float_flags &= ~flags;
    return 0;
}

#define feraiseexcept(flags) soft_raise_flags(flags)
#define feclearexcept(flags) soft_clear_flags(flags)
#define fetestexcept(flags) (soft_float_flags & (flags))

#endif
