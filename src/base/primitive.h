/* The pointwise primitives, and their reference values.
 *
 * All but casts, SELECT and CHECK work on the wide types alone: bool, int32, int64, float32 and float64. None has an
 * undefined case. */
#pragma once

#include "base/dtype.h"

typedef enum Primitive {
    CAST,
    BITCAST, /* to a type of the same size */
    SELECT,  /* condition, if true, if false */
    CHECK,   /* value, bad, culprit: the value, and a fault that reports the integer `culprit` where `bad` holds */
    ADD,     /* integers wrap */
    SUB,
    MUL,
    DIV, /* integers truncate; x / 0 is 0 and MIN / -1 wraps */
    MOD, /* the sign of the dividend; for integers x % 0 is 0 */
    FMA,
    NEG,
    ABS,
    MIN, /* NaN wins */
    MAX,
    AND,
    OR,
    XOR,
    NOT,
    SHIFT_LEFT, /* the count is taken modulo the width */
    SHIFT_RIGHT,
    SHIFT_RIGHT_UNSIGNED,
    EQUAL,
    NOT_EQUAL,
    LESS,
    LESS_EQUAL,
    LESS_UNSIGNED,
    CAST_UNSIGNED, /* int32's bits, read as unsigned, to float32 */
    FLOOR,
    CEIL,
    TRUNC,
    RINT,
    COPYSIGN,
    RECIPROCAL,
    SQRT,
    RSQRT,
    EXP,
    EXP2,
    EXPM1,
    LOG,
    LOG2,
    LOG10,
    LOG1P,
    SIN,
    COS,
    TAN,
    ASIN,
    ACOS,
    ATAN,
    SINH,
    COSH,
    TANH,
    ASINH,
    ACOSH,
    ATANH,
    ERF,
    ERFC,
    ERFINV,
    LGAMMA,
    SIGMOID,
    POW,
    ATAN2,
    HYPOT,
    PRIMITIVE_COUNT
} Primitive;

/* Flags that let a target approximate a float32 function. */
enum {
    COARSE = 1,    /* feeds a 16-bit result alone */
    INTRINSIC = 2, /* as loose as eager PyTorch: CUDA's fast intrinsic in a draw, a plainer formula in an activation */
    SUMMED =
        4, /* an exponential of at most 1 that is only added to one that is 1; a product that a sum need not round */
    APPROXIMATE = COARSE | INTRINSIC | SUMMED
};

typedef struct PrimitiveInfo {
    const char *name; /* also that of its function in src/device */
    int arity;
    int cost; /* rough float32 instructions an element */
    double (*unary)(double);
    double (*binary)(double, double);
} PrimitiveInfo;

extern const PrimitiveInfo PRIMITIVES[PRIMITIVE_COUNT];

static inline bool is_comparison(Primitive primitive)
{
    return primitive == EQUAL || primitive == NOT_EQUAL || primitive == LESS || primitive == LESS_EQUAL ||
           primitive == LESS_UNSIGNED;
}

/* `from` is the type of the first operand. */
Number primitive_evaluate(Primitive primitive, DType from, DType to, const Number *operands);
/* The value that ADD, MUL, MIN, MAX, AND or OR leaves any other unchanged with. */
Number primitive_identity(Primitive primitive, DType dtype);
