// Short cuts for arithmetic on integers of up to 60 bits.
//
// CPython goes through some ten small functions for each such operation. A native build inlines
// them, but here each is a call with a check of the stack and of the host's interrupt. Anything but
// the plain case goes to CPython's own function.

#include "guest.h"

// These describe `lv_tag`, which holds the number of digits above the sign.
#define COUNT_SHIFT _PyLong_NON_SIZE_BITS
#define NEGATIVE 2
#define TWO_DIGITS (INT64_C(1) << 2 * PyLong_SHIFT)
// CPython has one object for each of these numbers, and scripts can tell with `is`.
#define LEAST_SHARED (-5)
#define GREATEST_SHARED 256

#define INLINE static inline __attribute__((always_inline))

PyObject *__real_PyLong_FromLong(long value);

INLINE bool read_integer(PyObject *object, int64_t *value) {
    if (!PyLong_CheckExact(object)) return false;
    _PyLongValue *number = &((PyLongObject *)object)->long_value;
    size_t count = number->lv_tag >> COUNT_SHIFT;
    if (count > 2) return false;
    digit *digits = number->ob_digit;
    int64_t magnitude = count == 2 ? (int64_t)digits[1] << PyLong_SHIFT | digits[0] : digits[0];
    // The two lowest bits are 0 for a positive number, 1 for zero and 2 for a negative one.
    *value = (1 - (int)(number->lv_tag & _PyLong_SIGN_MASK)) * magnitude;
    return true;
}

INLINE PyObject *make_integer(int64_t value) {
    if (LEAST_SHARED <= value && value <= GREATEST_SHARED) return __real_PyLong_FromLong(value);
    uint64_t magnitude = value < 0 ? -(uint64_t)value : value;
    if (magnitude >= TWO_DIGITS || !is_pool_allocator_direct) return PyLong_FromLongLong(value);
    size_t count = magnitude > PyLong_MASK ? 2 : 1;
    PyLongObject *number =
        allocate_block(offsetof(PyLongObject, long_value.ob_digit) + count * sizeof(digit));
    if (!number) return PyErr_NoMemory();
    number->ob_base.ob_refcnt = 1;
    number->ob_base.ob_type = &PyLong_Type;
    number->long_value.lv_tag = count << COUNT_SHIFT | (value < 0 ? NEGATIVE : 0);
    digit *digits = number->long_value.ob_digit;
    digits[0] = magnitude & PyLong_MASK;
    if (count == 2) digits[1] = magnitude >> PyLong_SHIFT;
    return (PyObject *)number;
}

PyObject *__wrap_PyLong_FromLong(long value) { return make_integer(value); }

// Each of these stores its result and returns true, or returns false to leave the case to CPython.
INLINE bool add(int64_t a, int64_t b, int64_t *result) { return *result = a + b, true; }

INLINE bool subtract(int64_t a, int64_t b, int64_t *result) { return *result = a - b, true; }

INLINE bool multiply(int64_t a, int64_t b, int64_t *result) {
    // A test for overflow would need 128 bits, which WebAssembly has only as a slow function.
    int unused_bits = __builtin_clzll(llabs(a) | 1) + __builtin_clzll(llabs(b) | 1);
    return unused_bits > 64 && (*result = a * b, true);
}

// C rounds a quotient towards zero and Python rounds it down, which is the same for these operands.
INLINE bool divide(int64_t a, int64_t b, int64_t *result) {
    return a >= 0 && b > 0 && (*result = a / b, true);
}

INLINE bool modulo(int64_t a, int64_t b, int64_t *result) {
    return a >= 0 && b > 0 && (*result = a % b, true);
}

INLINE bool bitwise_and(int64_t a, int64_t b, int64_t *result) { return *result = a & b, true; }

INLINE bool bitwise_or(int64_t a, int64_t b, int64_t *result) { return *result = a | b, true; }

INLINE bool bitwise_xor(int64_t a, int64_t b, int64_t *result) { return *result = a ^ b, true; }

INLINE bool shift_right(int64_t a, int64_t b, int64_t *result) {
    return 0 <= b && b < 64 && (*result = a >> b, true);
}

INLINE bool shift_left(int64_t a, int64_t b, int64_t *result) {
    return 0 <= b && b < 62 && multiply(a, INT64_C(1) << b, result);
}

#define SHORT_CUT(function, operation)                                                             \
    PyObject *__real_##function(PyObject *left, PyObject *right);                                  \
    PyObject *__wrap_##function(PyObject *left, PyObject *right) {                                 \
        int64_t a, b, result;                                                                      \
        bool is_plain =                                                                            \
            read_integer(left, &a) && read_integer(right, &b) && operation(a, b, &result);         \
        return is_plain ? make_integer(result) : __real_##function(left, right);                   \
    }
#define SHORT_CUT_FOR_BOTH_FORMS(name, operation)                                                  \
    SHORT_CUT(PyNumber_##name, operation) SHORT_CUT(PyNumber_InPlace##name, operation)

// The interpreter calls these three directly once it has seen integers in an instruction.
SHORT_CUT(_PyLong_Add, add)
SHORT_CUT(_PyLong_Subtract, subtract)
SHORT_CUT(_PyLong_Multiply, multiply)
SHORT_CUT_FOR_BOTH_FORMS(FloorDivide, divide)
SHORT_CUT_FOR_BOTH_FORMS(Remainder, modulo)
SHORT_CUT_FOR_BOTH_FORMS(And, bitwise_and)
SHORT_CUT_FOR_BOTH_FORMS(Or, bitwise_or)
SHORT_CUT_FOR_BOTH_FORMS(Xor, bitwise_xor)
SHORT_CUT_FOR_BOTH_FORMS(Rshift, shift_right)
SHORT_CUT_FOR_BOTH_FORMS(Lshift, shift_left)

void __real__PyLong_ExactDealloc(PyObject *number);
void __wrap__PyLong_ExactDealloc(PyObject *number) {
    is_pool_allocator_direct ? free_block(number) : __real__PyLong_ExactDealloc(number);
}

void __real__Py_Dealloc(PyObject *object);
void __wrap__Py_Dealloc(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    // CPython's own function has more to do only for containers, and while memory is being traced.
    if (PyType_IS_GC(type) || !is_pool_allocator_direct) return __real__Py_Dealloc(object);
    type == &PyLong_Type ? free_block(object) : type->tp_dealloc(object);
}
