/* Comparisons, selection, and logical and bitwise ops. */

#include "ops/op.h"

static Expr op_reversed(const Operands *in)
{
    return binary((Primitive)in->call->op->detail, in->x[1], in->x[0]);
}

static Complex op_equality_complex(const Operands *in)
{
    Expr same = both(equal(in->z[0].re, in->z[1].re), equal(in->z[0].im, in->z[1].im));
    return (Complex){in->call->op->detail == EQUAL ? same : unary(NOT, same)};
}

static Expr op_is_nan(const Operands *in)
{
    return is_nan(in->x[0]);
}

static Complex op_is_nan_complex(const Operands *in)
{
    return (Complex){either(is_nan(in->z[0].re), is_nan(in->z[0].im))};
}

static Expr op_is_infinite(const Operands *in)
{
    return is_infinite(in->x[0]);
}

static Complex op_is_infinite_complex(const Operands *in)
{
    return (Complex){either(is_infinite(in->z[0].re), is_infinite(in->z[0].im))};
}

static Expr op_is_finite(const Operands *in)
{
    return is_finite(in->x[0]);
}

static Complex op_is_finite_complex(const Operands *in)
{
    return (Complex){both(is_finite(in->z[0].re), is_finite(in->z[0].im))};
}

/* `detail` is the sign. */
static Expr op_is_signed_infinity(const Operands *in)
{
    return both(is_infinite(in->x[0]), (in->call->op->detail > 0 ? above : below)(in->x[0], 0));
}

static Expr op_sign_bit(const Operands *in)
{
    Expr x = in->x[0];
    return below(is_floating(in->dtype) ? binary(COPYSIGN, number(x, 1), x) : x, 0);
}

static Expr op_is_close(const Operands *in)
{
    DType dtype = is_floating(in->dtype) ? type_of(in->x[0]) : F32;
    Expr a = cast(in->x[0], dtype), b = cast(in->x[1], dtype), distance = unary(ABS, sub(a, b));
    Expr allowed = add(scalar_at(in->call, 3, dtype), unary(ABS, mul(scalar_at(in->call, 2, dtype), b)));
    Expr close = either(equal(in->x[0], in->x[1]), both(is_finite(distance), at_most(distance, allowed)));
    return flag_at(in->call, 4) ? either(close, both(is_nan(a), is_nan(b))) : close;
}

/* `detail` is MIN or MAX; a NaN loses. */
static Expr op_extreme_number(const Operands *in)
{
    Expr a = in->x[0], b = in->x[1];
    return choose(is_nan(a), b, choose(is_nan(b), a, binary((Primitive)in->call->op->detail, a, b)));
}

static Expr op_clamp(const Operands *in)
{
    if (!given(in->call, 1) && !given(in->call, 2))
        refuse(in->call, "at least one of min and max must be given");
    Expr raised = given(in->call, 1) ? binary(MAX, in->x[0], in->x[1]) : in->x[0];
    return given(in->call, 2) ? binary(MIN, raised, in->x[2]) : raised;
}

static Expr op_where(const Operands *in)
{
    return choose(in->x[0], in->x[1], in->x[2]);
}

static Complex op_where_complex(const Operands *in)
{
    return complex_choose(in->x[0], in->z[1], in->z[2]);
}

static Expr op_masked_fill(const Operands *in)
{
    return choose(in->x[1], in->x[2], in->x[0]);
}

static Complex op_masked_fill_complex(const Operands *in)
{
    return complex_choose(in->x[1], in->z[2], in->z[0]);
}

/* PyTorch fills a contiguous copy. */
static Value bind_masked_fill(const Call *call)
{
    if (tensor_at(call, 2) && tensor_at(call, 2)->shape.rank)
        refuse(call, "the value must be a number, or a tensor with no dimensions");
    Value result = bind_pointwise(call);
    return call->in_place ? result : tensor_value(tensor_contiguous(result.tensor));
}

static Expr op_heaviside(const Operands *in)
{
    return choose(is_zero(in->x[0]), in->x[1], cast(above(in->x[0], 0), type_of(in->x[0])));
}

/* A count that is negative, or the width or more, shifts everything out. */
static Expr op_shift(const Operands *in)
{
    Expr x = in->x[0], count = in->x[1], last = number(x, 8 * DTYPES[type_of(x)].size - 1);
    Expr too_far = binary(LESS_UNSIGNED, last, count);
    if (in->call->op->detail == SHIFT_LEFT || is_unsigned(type_of(x)))
        return choose(too_far, number(x, 0), binary((Primitive)in->call->op->detail, x, count));
    return binary(SHIFT_RIGHT, x, choose(too_far, last, count));
}

#define ONE "Tensor self"
#define TWO "Operand self, Operand other"

static const Op OPS[] = {
    {"eq", TWO, ALL | PREDICATE, bind_pointwise, NULL, op_equality_complex, EQUAL},
    {"ne not_equal", TWO, ALL | PREDICATE, bind_pointwise, NULL, op_equality_complex, NOT_EQUAL},
    {"lt less", TWO, REALS | PREDICATE, bind_pointwise, .detail = LESS},
    {"le less_equal", TWO, REALS | PREDICATE, bind_pointwise, .detail = LESS_EQUAL},
    {"gt greater", TWO, REALS | PREDICATE, bind_pointwise, op_reversed, .detail = LESS},
    {"ge greater_equal", TWO, REALS | PREDICATE, bind_pointwise, op_reversed, .detail = LESS_EQUAL},
    {"isnan", ONE, ALL | PREDICATE, bind_pointwise, op_is_nan, op_is_nan_complex},
    {"isinf", ONE, ALL | PREDICATE, bind_pointwise, op_is_infinite, op_is_infinite_complex},
    {"isfinite", ONE, ALL | PREDICATE, bind_pointwise, op_is_finite, op_is_finite_complex},
    {"isposinf", ONE, REALS | PREDICATE, bind_pointwise, op_is_signed_infinity, .detail = 1},
    {"isneginf", ONE, REALS | PREDICATE, bind_pointwise, op_is_signed_infinity, .detail = -1},
    {"signbit", ONE, REALS | PREDICATE, bind_pointwise, op_sign_bit},
    {"isclose", ONE ", Tensor other, float rtol=1e-5, float atol=1e-8, bool equal_nan=False", REALS | PREDICATE,
     bind_pointwise, op_is_close},
    {"maximum max", ONE ", Tensor other", REALS, bind_pointwise, .detail = MAX},
    {"minimum min", ONE ", Tensor other", REALS, bind_pointwise, .detail = MIN},
    {"fmax", ONE ", Tensor other", REALS, bind_pointwise, op_extreme_number, .detail = MAX},
    {"fmin", ONE ", Tensor other", REALS, bind_pointwise, op_extreme_number, .detail = MIN},
    {"clamp clip", ONE ", Operand? min=None, Operand? max=None", REALS | MUST_FIT | BOUNDS, bind_pointwise, op_clamp},
    {"clamp_min", ONE ", Operand min", REALS | MUST_FIT | BOUNDS, bind_pointwise, .detail = MAX},
    {"clamp_max", ONE ", Operand max", REALS | MUST_FIT | BOUNDS, bind_pointwise, .detail = MIN},
    {"where", "Mask condition, " TWO, ALL | NATIVE_BOOL | MUST_FIT, bind_pointwise, op_where, op_where_complex},
    {"masked_fill", ONE ", Mask mask, Operand value", ALL | NATIVE_BOOL | MUST_FIT | SELF_TYPE, bind_masked_fill,
     op_masked_fill, op_masked_fill_complex},
    {"heaviside", ONE ", Tensor values", REALS, bind_pointwise, op_heaviside},
    {"logical_and", ONE ", Tensor other", ALL | LOGICAL, bind_pointwise, .detail = AND},
    {"logical_or", ONE ", Tensor other", ALL | LOGICAL, bind_pointwise, .detail = OR},
    {"logical_xor", ONE ", Tensor other", ALL | LOGICAL, bind_pointwise, .detail = XOR},
    {"logical_not", ONE, ALL | LOGICAL, bind_pointwise, .detail = NOT},
    {"bitwise_and __and__", TWO, BITS | NATIVE_BOOL, bind_pointwise, .detail = AND},
    {"bitwise_or __or__", TWO, BITS | NATIVE_BOOL, bind_pointwise, .detail = OR},
    {"bitwise_xor __xor__", TWO, BITS | NATIVE_BOOL, bind_pointwise, .detail = XOR},
    {"bitwise_not", ONE, BITS | NATIVE_BOOL, bind_pointwise, .detail = NOT},
    {"bitwise_left_shift __lshift__", TWO, INTEGERS, bind_pointwise, op_shift, .detail = SHIFT_LEFT},
    {"bitwise_right_shift __rshift__", TWO, INTEGERS, bind_pointwise, op_shift, .detail = SHIFT_RIGHT},
};

FAMILY(COMPARISON_OPS, "Comparisons and bits", OPS);
