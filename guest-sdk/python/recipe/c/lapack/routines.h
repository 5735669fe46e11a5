// The routines whose sources are Fortran 90, which f2c cannot read.
//
// `routines.c` includes this once for each precision. REAL is the floating-point type, and R and C
// put the precision's letter before the name of a real and of a complex routine.

// Returns the sum of the squares of a vector's numbers, each divided by `scale` first, and sets
// `largest` to the greatest size among them. An item is `parts` numbers.
static REAL R(sum_squares)(int count, const REAL *x, int step, int parts, REAL scale,
                           REAL *largest) {
    if (step < 0) x -= (count - 1) * step * parts;
    REAL sum = 0;
    *largest = 0;
    for (int item = 0; item < count; item++) {
        for (int part = 0; part < parts; part++) {
            REAL size = fabs(x[item * step * parts + part]);
            if (size > *largest) *largest = size;
            sum += (size / scale) * (size / scale);
        }
    }
    return sum;
}

// Makes `scale`² × `sum` larger by the squares of a vector's numbers. They are scaled only if their
// squares would overflow or vanish, and then by a power of two, which loses no digits.
static void R(add_squares)(int count, const REAL *x, int step, int parts, REAL *scale, REAL *sum) {
    if (isnan(*scale) || isnan(*sum)) return;
    REAL largest, earlier = *scale * sqrt(*sum);
    REAL added = R(sum_squares)(count, x, step, parts, 1, &largest);
    largest = fmax(largest, earlier);
    REAL unit = 1;
    if (isfinite(largest) && largest > 0 && (largest > SAFE_SIZE || largest < 1 / SAFE_SIZE)) {
        unit = ldexp((REAL)1, ilogb(largest));
        added = R(sum_squares)(count, x, step, parts, unit, &largest);
    }
    *sum = added + (earlier == 0 ? 0 : *sum * (*scale / unit) * (*scale / unit));
    *scale = unit;
}

static REAL R(norm)(int count, const REAL *x, int step, int parts) {
    REAL scale = 1, sum = 0;
    R(add_squares)(count, x, step, parts, &scale, &sum);
    return scale * sqrt(sum);
}

REAL R(nrm2_)(int *count, REAL *x, int *step) { return R(norm)(*count, x, *step, 1); }

REAL COMPLEX_NORM(int *count, REAL *x, int *step) { return R(norm)(*count, x, *step, 2); }

void R(lassq_)(int *count, REAL *x, int *step, REAL *scale, REAL *sum) {
    R(add_squares)(*count, x, *step, 1, scale, sum);
}

void C(lassq_)(int *count, REAL *x, int *step, REAL *scale, REAL *sum) {
    R(add_squares)(*count, x, *step, 2, scale, sum);
}

// Finds the rotation that turns (f, g) into (r, 0). Its cosine is never negative.
void C(lartg_)(REAL complex *f, REAL complex *g, REAL *cosine, REAL complex *sine,
               REAL complex *r) {
    // The results may be stored over the arguments.
    REAL complex first = *f, second = *g;
    if (second == 0) {
        *cosine = 1, *sine = 0, *r = first;
        return;
    }
    REAL first_size = hypot(creal(first), cimag(first));
    REAL length = hypot(first_size, hypot(creal(second), cimag(second)));
    REAL complex direction = first == 0 ? 1 : first / first_size;
    *cosine = first_size / length;
    *sine = direction * (conj(second) / length);
    *r = direction * length;
}

void R(lartg_)(REAL *f, REAL *g, REAL *cosine, REAL *sine, REAL *r) {
    REAL first = *f, second = *g;
    if (second == 0) {
        *cosine = 1, *sine = 0, *r = first;
        return;
    }
    REAL length = hypot(first, second);
    *r = first < 0 ? -length : length;
    *cosine = fabs(first) / length;
    *sine = second / *r;
}

void C(rotg_)(REAL complex *a, REAL complex *b, REAL *cosine, REAL complex *sine) {
    C(lartg_)(a, b, cosine, sine, a);
}

// This rotation takes the sign of the larger number, and leaves in `b` a number that encodes it.
void R(rotg_)(REAL *a, REAL *b, REAL *cosine, REAL *sine) {
    if (*b == 0) {
        *cosine = 1, *sine = 0;
        return;
    }
    bool is_first_larger = fabs(*a) > fabs(*b);
    REAL r = copysign(hypot(*a, *b), is_first_larger ? *a : *b);
    *cosine = *a / r, *sine = *b / r;
    *a = r;
    *b = is_first_larger ? *sine : *cosine != 0 ? 1 / *cosine : 1;
}

// Returns the position of the first largest number, from 1, as Fortran's MAXLOC does.
int MAXLOC(REAL *x, int *count) {
    int best = 0;
    for (int item = 1; item < *count; item++) {
        if (x[item] > x[best] || (isnan(x[best]) && !isnan(x[item]))) best = item;
    }
    return best + 1;
}
