/* Pointwise arithmetic. */
#include <math.h>

#include "ops/op.h"

static Complex scaled_sum(Complex a, Complex b, Complex alpha)
{
    bool plain = is_literal(alpha.re, 1) && is_literal(alpha.im, 0);
    return complex_add(a, plain ? b : complex_mul(alpha, b));
}

static Expr scaled_difference(Expr a, Expr b, Expr alpha)
{
    return is_literal(alpha, 1) ? sub(a, b) : mul_add(neg(alpha), b, a);
}

static Expr op_add(const Operands *in)
{
    return mul_add(in->x[2], in->x[1], in->x[0]);
}

static Complex op_add_complex(const Operands *in)
{
    return scaled_sum(in->z[0], in->z[1], in->z[2]);
}

/* `detail` is the operand that is subtracted from. */
static Expr op_sub(const Operands *in)
{
    int first = in->call->op->detail;
    return scaled_difference(in->x[first], in->x[1 - first], in->x[2]);
}

static Complex op_sub_complex(const Operands *in)
{
    int first = in->call->op->detail;
    return scaled_sum(in->z[first], complex_turn(in->z[1 - first], 2), in->z[2]);
}

static Complex op_mul_complex(const Operands *in)
{
    return complex_mul(in->z[0], in->z[1]);
}

static Complex op_div_complex(const Operands *in)
{
    return complex_div(in->z[0], in->z[1]);
}

static Complex op_neg_complex(const Operands *in)
{
    return complex_turn(in->z[0], 2);
}

/* A number that is divided is rounded to the tensor's type; one that divides is not. */
static Expr dividend(const Operands *in)
{
    return cast(cast(in->x[0], in->dtype), type_of(in->x[0]));
}

static Expr op_floor_divide(const Operands *in)
{
    return floor_quotient(dividend(in), in->x[1]);
}

static Expr op_div_rounded(const Operands *in)
{
    if (string_is(in->call, 2, "floor"))
        return op_floor_divide(in);
    if (!string_is(in->call, 2, "trunc"))
        refuse(in->call, "rounding_mode must be None, 'trunc' or 'floor'");
    Expr quotient = divide(dividend(in), checked_divisor(in->x[1]));
    return is_floating(in->dtype) ? unary(TRUNC, cast(cast(quotient, in->dtype), type_of(quotient))) : quotient;
}

static Expr op_remainder(const Operands *in)
{
    return floor_remainder(in->x[0], in->x[1]);
}

static Expr op_fmod(const Operands *in)
{
    return binary(MOD, in->x[0], checked_divisor(in->x[1]));
}

static Expr op_reciprocal(const Operands *in)
{
    return reciprocal(in->x[0]);
}

static Complex op_reciprocal_complex(const Operands *in)
{
    return complex_reciprocal(in->z[0]);
}

static Expr op_square(const Operands *in)
{
    return square(in->x[0]);
}

static Complex op_square_complex(const Operands *in)
{
    return complex_mul(in->z[0], in->z[0]);
}

/* By squaring, over every bit of the exponent. A negative power is 0 unless the base is 1 or -1. */
static Expr tensor_power(Expr base, Expr exponent, int bits)
{
    Expr one = number(base, 1), result = one, power = base;
    for (int bit = 0; bit < bits; bit++, power = square(power)) {
        Expr clear = is_zero(both(binary(SHIFT_RIGHT, exponent, number(base, bit)), one));
        result = choose(clear, result, mul(result, power));
    }
    return only_if(either(unary(NOT, below(exponent, 0)), equal(unary(ABS, base), one)), result);
}

static Expr op_pow(const Operands *in)
{
    const Value *exponent = &in->call->arguments[1];
    Expr x = in->x[0];
    bool known = exponent->kind == VALUE_SCALAR || (exponent->tensor->weak && !exponent->tensor->shape.rank);
    if (!is_floating(in->dtype)) {
        if (known && pinned_integer(exponent) < 0)
            refuse(in->call, "%s", fault_message(in->call->job, (FaultReport){FAULT_NEGATIVE_POWER}));
        return known ? integer_power(x, (uint64_t)pinned_integer(exponent))
                     : tensor_power(x, in->x[1], 8 * DTYPES[in->dtype].size);
    }
    /* An exponent that changes from call to call, as in Adam's bias correction, is pinned only on these values. */
    double power = known ? number_convert(graph_note(x.graph, in->x[1].id)->value, type_of(x), F64).real : NAN;
    bool whole = power == 1 || power == 2 || power == 3 || power == -1 || power == -2;
    if (!whole && fabs(power) != 0.5)
        return binary(POW, x, in->x[1]);
    pinned_real(exponent);
    if (!whole)
        return unary(power > 0 ? SQRT : RSQRT, x);
    Expr product = integer_power(x, (uint64_t)fabs(power));
    return power > 0 ? product : reciprocal(product);
}

static Complex op_pow_complex(const Operands *in)
{
    if (is_literal(in->z[1].re, 2) && is_literal(in->z[1].im, 0))
        return op_square_complex(in);
    return complex_pow(in->z[0], in->z[1]);
}

/* From the nearer end, so that weights of 0 and 1 give the ends exactly. */
static Expr op_lerp(const Operands *in)
{
    Expr weight = in->x[2], near_start = below(unary(ABS, weight), 0.5);
    return mul_add(choose(near_start, weight, offset_by(weight, -1)), sub(in->x[1], in->x[0]),
                   choose(near_start, in->x[0], in->x[1]));
}

static Complex op_lerp_complex(const Operands *in)
{
    Complex weight = in->z[2], from_end = {offset_by(weight.re, -1), weight.im};
    Expr near_start = below(complex_abs(weight), 0.5);
    return scaled_sum(complex_choose(near_start, in->z[0], in->z[1]), complex_sub(in->z[1], in->z[0]),
                      complex_choose(near_start, weight, from_end));
}

/* `detail` is MUL or DIV. */
static Expr op_add_combined(const Operands *in)
{
    return mul_add(in->x[3], binary((Primitive)in->call->op->detail, in->x[1], in->x[2]), in->x[0]);
}

static Complex op_add_combined_complex(const Operands *in)
{
    Complex combined = (in->call->op->detail == MUL ? complex_mul : complex_div)(in->z[1], in->z[2]);
    return scaled_sum(in->z[0], combined, in->z[3]);
}

static Expr op_fma(const Operands *in)
{
    return mul_add(in->x[0], in->x[1], in->x[2]);
}

static Complex op_abs_complex(const Operands *in)
{
    return complex_real(complex_abs(in->z[0]));
}

static Expr op_sign(const Operands *in)
{
    return sign_of(in->x[0]);
}

static Complex op_sign_complex(const Operands *in)
{
    Expr size = complex_abs(in->z[0]);
    return complex_choose(is_zero(size), complex_real(size),
                          (Complex){divide(in->z[0].re, size), divide(in->z[0].im, size)});
}

static Expr op_angle(const Operands *in)
{
    Expr x = in->x[0];
    return choose(is_nan(x), x, only_if(below(x, 0), number(x, M_PI)));
}

static Complex op_angle_complex(const Operands *in)
{
    return complex_real(binary(ATAN2, in->z[0].im, in->z[0].re));
}

static Expr op_same(const Operands *in)
{
    return in->x[0];
}

static Complex op_conj_complex(const Operands *in)
{
    return (Complex){in->z[0].re, neg(in->z[0].im)};
}

/* `detail` is the rounding; integers stay as they are. */
static Expr op_whole(const Operands *in)
{
    return is_floating(in->dtype) ? unary((Primitive)in->call->op->detail, in->x[0]) : in->x[0];
}

static Expr op_round_decimals(const Operands *in)
{
    double decimals = (double)integer_at(in->call, 1);
    Expr x = in->x[0], power = known_real(x.graph, type_of(x), pow(10, fabs(decimals)));
    return decimals < 0 ? mul(unary(RINT, divide(x, power)), power) : divide(unary(RINT, mul(x, power)), power);
}

static Expr op_frac(const Operands *in)
{
    return sub(in->x[0], unary(TRUNC, in->x[0]));
}

/* In steps, since the power of two may be out of range where the result is not. */
static Expr op_ldexp(const Operands *in)
{
    Expr exponent = clamp(in->x[1], number(in->x[1], -4096), number(in->x[1], 4096));
    double limit = type_of(exponent) == F32 ? 126 : 1022;
    Expr first = clamp(exponent, number(exponent, -limit), number(exponent, limit));
    Expr second = clamp(sub(exponent, first), number(exponent, -limit), number(exponent, limit));
    Expr third = clamp(sub(sub(exponent, first), second), number(exponent, -limit), number(exponent, limit));
    return mul(mul(mul(in->x[0], unary(EXP2, third)), unary(EXP2, second)), unary(EXP2, first));
}

static Expr op_next_after(const Operands *in)
{
    Expr x = in->x[0], toward = in->x[1];
    DType bits_type = integer_of_size(DTYPES[in->dtype].size), wide = DTYPES[bits_type].wide;
    Expr start = choose(is_zero(x), binary(COPYSIGN, x, toward), x);
    Expr bits = cast(bitcast(cast(start, in->dtype), bits_type), wide);
    Expr outward = either(is_zero(x), binary(XOR, less(toward, x), above(x, 0)));
    Expr next = bitcast(cast(add(bits, choose(outward, number(bits, 1), number(bits, -1))), bits_type), in->dtype);
    return choose(either(is_nan(x), is_nan(toward)), add(x, toward),
                  choose(equal(x, toward), toward, cast(next, type_of(x))));
}

static Expr finite_or(const Operands *in, Expr x)
{
    double largest = dtype_largest(DTYPES[in->dtype].part);
    Expr instead[3] = {number(x, 0), number(x, largest), number(x, -largest)};
    for (int i = 0; i < 3; i++)
        if (given(in->call, 1 + i))
            instead[i] = in->x[1 + i];
    return choose(is_nan(x), instead[0], choose(is_infinite(x), choose(above(x, 0), instead[1], instead[2]), x));
}

static Expr op_nan_to_num(const Operands *in)
{
    return is_floating(in->dtype) ? finite_or(in, in->x[0]) : in->x[0];
}

static Complex op_nan_to_num_complex(const Operands *in)
{
    return (Complex){finite_or(in, in->z[0].re), finite_or(in, in->z[0].im)};
}

/* `detail` is true for polar coordinates. */
static Value bind_make_complex(const Call *call)
{
    const Tensor *operands[2] = {tensor_at(call, 0), tensor_at(call, 1)};
    DType dtype = operands[0]->dtype;
    if (dtype != operands[1]->dtype || (dtype != F16 && dtype != F32 && dtype != F64))
        refuse(call, "both operands must be float16, float32 or float64, and of one type");
    Frame frame = frame_of(2, operands);
    Complex z = {frame_read(&frame, operands[0], DTYPES[dtype].wide),
                 frame_read(&frame, operands[1], DTYPES[dtype].wide)};
    if (call->op->detail)
        z = (Complex){mul(z.re, unary(COS, z.im)), mul(z.re, unary(SIN, z.im))};
    return tensor_value(frame_result_complex(&frame, z, promote(call->job, dtype, C32)));
}

#define ONE "Tensor self"
#define TWO "Operand self, Operand other"
#define COMBINED "Tensor self, Tensor tensor1, Tensor tensor2, Scalar value=1"

static const Op OPS[] = {
    {"add", TWO ", Scalar alpha=1", ALL | ALPHA, bind_pointwise, op_add, op_add_complex},
    {"sub subtract", TWO ", Scalar alpha=1", NUMBERS | ALPHA | NO_BOOL, bind_pointwise, op_sub, op_sub_complex, 0},
    {"rsub", TWO ", Scalar alpha=1", NUMBERS | ALPHA | NO_BOOL, bind_pointwise, op_sub, op_sub_complex, 1},
    {"mul multiply", TWO, ALL, bind_pointwise, NULL, op_mul_complex, MUL},
    {"div divide", TWO ", str rounding_mode", SIGNED, bind_pointwise, op_div_rounded},
    {"div divide true_divide", TWO ", None? rounding_mode=None", INEXACT | TO_FLOAT, bind_pointwise, NULL,
     op_div_complex, DIV},
    {"floor_divide", TWO, SIGNED, bind_pointwise, op_floor_divide},
    {"remainder", TWO, SIGNED | ROUNDS, bind_pointwise, op_remainder},
    {"fmod", TWO, SIGNED | ROUNDS, bind_pointwise, op_fmod},
    {"neg negative _neg_view", ONE, NUMBERS, bind_pointwise, NULL, op_neg_complex, NEG},
    {"reciprocal", ONE, INEXACT | TO_FLOAT, bind_pointwise, op_reciprocal, op_reciprocal_complex},
    {"square", ONE, NUMBERS, bind_pointwise, op_square, op_square_complex},
    {"pow", "Operand self, Operand exponent", NUMBERS | ROUNDS, bind_pointwise, op_pow, op_pow_complex},
    {"lerp", "Tensor self, Tensor end, Operand weight", INEXACT, bind_pointwise, op_lerp, op_lerp_complex},
    {"addcmul", COMBINED, NUMBERS, bind_pointwise, op_add_combined, op_add_combined_complex, MUL},
    {"addcdiv", COMBINED, INEXACT, bind_pointwise, op_add_combined, op_add_combined_complex, DIV},
    {"prims::fma", "Operand a, Operand b, Operand c", SIGNED, bind_pointwise, op_fma},
    {"abs absolute prim::abs", ONE, NUMBERS | REAL_RESULT, bind_pointwise, NULL, op_abs_complex, ABS},
    {"sign", ONE, REALS, bind_pointwise, op_sign},
    {"sgn", ONE, ALL, bind_pointwise, op_sign, op_sign_complex},
    {"angle", ONE, INEXACT | TO_FLOAT | REAL_RESULT, bind_pointwise, op_angle, op_angle_complex},
    {"conj_physical _conj_physical conj _conj", ONE, ALL, bind_pointwise, op_same, op_conj_complex},
    {"floor", ONE, SIGNED, bind_pointwise, op_whole, .detail = FLOOR},
    {"ceil", ONE, SIGNED, bind_pointwise, op_whole, .detail = CEIL},
    {"trunc fix", ONE, SIGNED, bind_pointwise, op_whole, .detail = TRUNC},
    {"round", ONE, SIGNED, bind_pointwise, op_whole, .detail = RINT},
    {"round", ONE ", int decimals", FLOATS, bind_pointwise, op_round_decimals},
    {"frac", ONE, FLOATS, bind_pointwise, op_frac},
    {"copysign", TWO, FLOATS | TO_FLOAT, bind_pointwise, .detail = COPYSIGN},
    {"ldexp", "Tensor self, Tensor other", FLOATS | TO_FLOAT | EXACT, bind_pointwise, op_ldexp},
    {"nextafter", "Tensor self, Tensor other", FLOATS, bind_pointwise, op_next_after},
    {"nan_to_num", ONE ", float? nan=None, float? posinf=None, float? neginf=None", ALL, bind_pointwise, op_nan_to_num,
     op_nan_to_num_complex},
    {"complex", "Tensor real, Tensor imag", FLOATS, bind_make_complex, .detail = false},
    {"polar", "Tensor abs, Tensor angle", FLOATS, bind_make_complex, .detail = true},
};

FAMILY(ARITHMETIC_OPS, "Arithmetic", OPS);
