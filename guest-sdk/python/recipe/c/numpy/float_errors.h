// Works out, from an operation's inputs and result, which flag a hardware FPU would have raised.
// Underflow is not detected.
#ifndef FLOAT_ERRORS_H
#define FLOAT_ERRORS_H

#include <fenv.h>
#include <math.h>

#include "numpy/halffloat.h"
#include "numpy/ndarraytypes.h"

// A value is described by a set of these bits.
enum { HAS_NAN = 1, HAS_INFINITY = 2, IS_ZERO = 4, IS_UNIT = 8 };
enum { NOT_FINITE = HAS_NAN | HAS_INFINITY };

#define DESCRIBE_REAL(x)                                                                           \
    (__builtin_isnan(x) ? HAS_NAN                                                                  \
     : __builtin_isinf(x) ? HAS_INFINITY                                                           \
     : (x) == 0 ? IS_ZERO                                                                          \
     : (x) == 1 || (x) == -1 ? IS_UNIT                                                             \
     : 0)

static inline int describe_complex(int real, int imaginary) {
    return imaginary == IS_ZERO ? real : (real | imaginary) & NOT_FINITE;
}

static inline __attribute__((always_inline)) int describe(int type, const void *value) {
    const float *f = value;
    const double *d = value;
    const long double *l = value;
    switch (type) {
    case NPY_FLOAT:
        return DESCRIBE_REAL(*f);
    case NPY_DOUBLE:
        return DESCRIBE_REAL(*d);
    case NPY_LONGDOUBLE:
        return DESCRIBE_REAL(*l);
    case NPY_CFLOAT:
        return describe_complex(DESCRIBE_REAL(f[0]), DESCRIBE_REAL(f[1]));
    case NPY_CDOUBLE:
        return describe_complex(DESCRIBE_REAL(d[0]), DESCRIBE_REAL(d[1]));
    case NPY_CLONGDOUBLE:
        return describe_complex(DESCRIBE_REAL(l[0]), DESCRIBE_REAL(l[1]));
    case NPY_HALF: {
        float widened = npy_half_to_float(*(const npy_half *)value);
        return DESCRIBE_REAL(widened);
    }
    default:
        return 0;
    }
}

// Finite inputs give an infinity either at a pole or by overflow. Every pole has an input that
// `pole` describes, such as the zero in 1/0, log(0) and 0**-1, and no overflow has one.
static inline void raise_flags_for(int result, int inputs, int pole) {
    if (inputs & HAS_NAN) {
        return;
    }
    if (result & HAS_NAN) {
        feraiseexcept(FE_INVALID);
    }
    if ((result & HAS_INFINITY) && !(inputs & HAS_INFINITY)) {
        feraiseexcept(inputs & pole ? FE_DIVBYZERO : FE_OVERFLOW);
    }
}

static inline __attribute__((always_inline)) void
check_scalar_operation(int type, const void *left, const void *right, const void *result) {
    int outcome = describe(type, result);
    if (outcome & NOT_FINITE) {
        raise_flags_for(outcome, describe(type, left) | describe(type, right), IS_ZERO);
    }
}

// Wasm saturates a cast to an integer. These casts give what x86-64 gives, and raise its flag.
static inline npy_int32 cast_to_int32(double x) {
    if (x > -0x1p31 - 1 && x < 0x1p31) {
        return (npy_int32)x;
    }
    feraiseexcept(FE_INVALID);
    return NPY_MIN_INT32;
}

static inline npy_int64 cast_to_int64(double x) {
    if (x >= -0x1p63 && x < 0x1p63) {
        return (npy_int64)x;
    }
    feraiseexcept(FE_INVALID);
    return NPY_MIN_INT64;
}

static inline npy_uint64 cast_to_uint64(double x) {
    return x >= 0x1p63 ? (npy_uint64)cast_to_int64(x - 0x1p63) ^ (1ULL << 63)
                       : (npy_uint64)cast_to_int64(x);
}

static inline float cast_to_float(double x) {
    float result = (float)x;
    if (__builtin_expect(__builtin_isinf(result), 0) && !__builtin_isinf(x)) {
        feraiseexcept(FE_OVERFLOW);
    }
    return result;
}

#define CHECKED_FLOAT_CAST(type, x)                                                                \
    ((type)_Generic((type)0,                                                                       \
         signed char: cast_to_int32(x),                                                            \
         unsigned char: cast_to_int32(x),                                                          \
         short: cast_to_int32(x),                                                                  \
         unsigned short: cast_to_int32(x),                                                         \
         int: cast_to_int32(x),                                                                    \
         long: cast_to_int32(x),                                                                   \
         unsigned int: cast_to_int64(x),                                                           \
         unsigned long: cast_to_int64(x),                                                          \
         long long: cast_to_int64(x),                                                              \
         unsigned long long: cast_to_uint64(x),                                                    \
         float: cast_to_float(x),                                                                  \
         default: (x)))

#endif
