// Runs a ufunc's inner loop, and raises the floating-point flags that its results call for.
#ifndef CHECKED_LOOP_H
#define CHECKED_LOOP_H

#include <stdbool.h>
#include <string.h>
#include <wasm_simd128.h>

#include "float_errors.h"

// A block is small enough to be still in the first-level cache when it is checked.
#define BLOCK_BYTES 8192

static bool is_checked_ufunc(const PyUFuncObject *ufunc, PyArray_Descr *const *descriptors) {
    static const char *const names[] = {
        "add",   "multiply", "subtract", "divide",       "power",     "sqrt",        "square",
        "exp",   "log",      "sin",      "cos",          "tan",       "remainder",   "fmod",
        "exp2",  "expm1",    "log2",     "log10",        "log1p",     "reciprocal",  "hypot",
        "sinh",  "cosh",     "arcsin",   "arccos",       "arccosh",   "arctanh",     "float_power",
        "floor_divide",
    };
    int type = descriptors[0]->type_num;
    if (!PyTypeNum_ISFLOAT(type) && !PyTypeNum_ISCOMPLEX(type)) {
        return false;
    }
    if (ufunc->core_enabled || ufunc->nout != 1 || ufunc->nin > 2 || ufunc->name == NULL) {
        return false;
    }
    for (int i = 1; i < ufunc->nargs; i++) {
        if (descriptors[i]->type_num != type) {
            return false;
        }
    }
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (ufunc->name[0] == names[i][0] && strcmp(ufunc->name, names[i]) == 0) {
            return true;
        }
    }
    return false;
}

// x - x has no bit set if x is finite, and is a NaN otherwise.
#define DEFINE_ALL_FINITE(name, type, subtract)                                                    \
    static inline bool name(const char *values, npy_intp step, npy_intp count) {                   \
        const npy_intp per_turn = 4 * sizeof(v128_t) / sizeof(type);                               \
        v128_t bits = wasm_i64x2_const(0, 0);                                                      \
        for (; step == sizeof(type) && count >= per_turn; count -= per_turn) {                     \
            for (int i = 0; i < 4; i++, values += sizeof(v128_t)) {                                \
                v128_t x = wasm_v128_load(values);                                                 \
                bits = wasm_v128_or(bits, subtract(x, x));                                         \
            }                                                                                      \
        }                                                                                          \
        bool finite = !wasm_v128_any_true(bits);                                                   \
        for (; count > 0; count--, values += step) {                                               \
            finite &= __builtin_isfinite(*(const type *)values);                                   \
        }                                                                                          \
        return finite;                                                                             \
    }

DEFINE_ALL_FINITE(all_floats_finite, float, wasm_f32x4_sub)
DEFINE_ALL_FINITE(all_doubles_finite, double, wasm_f64x2_sub)

static inline v128_t load_two_doubles(const char *values, npy_intp step, npy_intp index) {
    const char *first = values + index * step;
    return wasm_v128_load64_lane(first + step, wasm_v128_load64_zero(first), 1);
}

// Data with missing values is full of NaNs that merely pass through, and those raise no flag.
static bool only_passes_nans_on(int inputs, char *const *data, const npy_intp *steps,
                                npy_intp count) {
    v128_t unexplained = wasm_i64x2_const(0, 0);
    for (npy_intp i = 0; i < count; i += 2) {
        // The last pair of an odd count overlaps the pair before it.
        npy_intp index = Py_MIN(i, count - 2);
        v128_t first = load_two_doubles(data[0], steps[0], index);
        v128_t last = load_two_doubles(data[inputs - 1], steps[inputs - 1], index);
        v128_t result = load_two_doubles(data[inputs], steps[inputs], index);
        v128_t numbers = wasm_v128_and(wasm_f64x2_eq(first, first), wasm_f64x2_eq(last, last));
        v128_t not_finite = wasm_f64x2_sub(result, result);
        unexplained = wasm_v128_or(unexplained, wasm_v128_and(numbers, not_finite));
    }
    return !wasm_v128_any_true(unexplained);
}

static inline __attribute__((always_inline)) void
check_each(int type, int inputs, char *const *data, const npy_intp *steps, npy_intp count) {
    // log1p and arctanh have their poles at 1 and -1.
    int pole = inputs == 1 ? IS_ZERO | IS_UNIT : IS_ZERO;
    for (npy_intp i = 0; i < count; i++) {
        int result = describe(type, data[inputs] + i * steps[inputs]);
        if (result & NOT_FINITE) {
            int first = describe(type, data[0] + i * steps[0]);
            int last = describe(type, data[inputs - 1] + i * steps[inputs - 1]);
            raise_flags_for(result, first | last, pole);
        }
    }
}

static void check_block(int type, int inputs, char *const *data, const npy_intp *steps,
                        npy_intp count) {
    if (type == NPY_DOUBLE) {
        if (!all_doubles_finite(data[inputs], steps[inputs], count) &&
            (count < 2 || !only_passes_nans_on(inputs, data, steps, count))) {
            check_each(NPY_DOUBLE, inputs, data, steps, count);
        }
    } else if (type != NPY_FLOAT || !all_floats_finite(data[inputs], steps[inputs], count)) {
        check_each(type, inputs, data, steps, count);
    }
}

// A reduction is run in one piece, because blocks would change how a pairwise sum rounds.
static void run_reduction(PyUFuncGenericFunction loop, void *loop_data, int type,
                          char *const *data, const npy_intp *steps, npy_intp count) {
    int inputs = describe(type, data[0]) & NOT_FINITE;
    loop((char **)data, &count, steps, loop_data);
    int result = describe(type, data[2]);
    if (result & NOT_FINITE) {
        for (npy_intp i = 0; i < count && !(inputs & HAS_NAN); i++) {
            inputs |= describe(type, data[1] + i * steps[1]) & NOT_FINITE;
        }
        raise_flags_for(result, inputs, 0);
    }
}

// An accumulation reads its previous result, which is still in place when the block is checked.
static bool is_overwritten(const char *input, npy_intp input_step, const char *output,
                           npy_intp output_step, npy_intp count) {
    if (input_step == output_step && input_step != 0 && input + input_step == output) {
        return false;
    }
    const char *input_end = input + (count - 1) * input_step;
    const char *output_end = output + (count - 1) * output_step;
    return Py_MIN(input, input_end) <= Py_MAX(output, output_end) &&
           Py_MIN(output, output_end) <= Py_MAX(input, input_end);
}

static void copy_values(char *copy, const char *values, npy_intp step, npy_intp size,
                        npy_intp count) {
    if (step == size) {
        memcpy(copy, values, count * size);
        return;
    }
    for (npy_intp i = 0; i < count; i++) {
        for (npy_intp byte = 0; byte < size; byte += sizeof(npy_half)) {
            memcpy(copy + i * size + byte, values + i * step + byte, sizeof(npy_half));
        }
    }
}

static void run_checked_loop(PyUFuncGenericFunction loop, void *loop_data, PyArray_Descr *dtype,
                             int inputs, char *const *data, const npy_intp *steps, npy_intp count) {
    if (inputs == 2 && data[0] == data[2] && steps[0] == 0 && steps[2] == 0 && count > 1) {
        run_reduction(loop, loop_data, dtype->type_num, data, steps, count);
        return;
    }
    _Alignas(16) char copies[2][BLOCK_BYTES];
    const npy_intp size = dtype->elsize;
    for (npy_intp done = 0; done < count;) {
        npy_intp length = Py_MIN(count - done, BLOCK_BYTES / size);
        char *block[3], *checked[3];
        npy_intp checked_steps[3];
        for (int i = 0; i <= inputs; i++) {
            checked[i] = block[i] = data[i] + done * steps[i];
            checked_steps[i] = steps[i];
        }
        for (int i = 0; i < inputs; i++) {
            if (is_overwritten(block[i], steps[i], block[inputs], steps[inputs], length)) {
                copy_values(copies[i], block[i], steps[i], size, length);
                checked[i] = copies[i];
                checked_steps[i] = size;
            }
        }
        loop(block, &length, steps, loop_data);
        check_block(dtype->type_num, inputs, checked, checked_steps, length);
        done += length;
    }
}

#endif
