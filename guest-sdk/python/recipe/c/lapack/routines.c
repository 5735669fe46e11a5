// The parts of BLAS and LAPACK that are not translated from their Fortran.

#include <stdbool.h>
#include <stdio.h>
#include <tgmath.h>

// Reports a bad argument as OpenBLAS does. The caller then returns with an error number.
void xerbla_(const char *routine, int *position, int length) {
    fprintf(stderr, " ** On entry to %.*s parameter number %d had an illegal value\n", length,
            routine, *position);
}

void xerbla_array_(const char *routine, int *length, int *position) {
    xerbla_(routine, position, *length);
}

// Turns the number of a kind of transposition into its letter. scipy expects that as the result.
char chla_transtype_(int *kind) { return *kind >= 111 && *kind <= 113 ? "NTC"[*kind - 111] : 'X'; }

#define REAL float
// The squares of numbers between this and its inverse can be summed without overflow or underflow.
#define SAFE_SIZE 0x1p40f
#define R(name) s##name
#define C(name) c##name
#define COMPLEX_NORM scnrm2_
#define MAXLOC ismaxl_
#include "routines.h"

#undef REAL
#undef SAFE_SIZE
#undef R
#undef C
#undef COMPLEX_NORM
#undef MAXLOC

#define REAL double
#define SAFE_SIZE 0x1p400
#define R(name) d##name
#define C(name) z##name
#define COMPLEX_NORM dznrm2_
#define MAXLOC idmaxl_
#include "routines.h"
