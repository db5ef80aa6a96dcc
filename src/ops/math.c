/* The functions of the C math library, and their relatives. */
#include <math.h>

#include "ops/op.h"

/* The complex form of the row's primitive. The circular functions are the hyperbolic ones, a quarter turn away. */
static Complex op_complex(const Operands *in)
{
    Complex z = in->z[0], turned = complex_turn(z, 1), one = complex_real(number(z.re, 1));
    switch (in->call->op->detail) {
    case SQRT:
        return complex_sqrt(z);
    case RSQRT:
        return complex_reciprocal(complex_sqrt(z));
    case EXP:
        return complex_exp(z);
    case EXP2:
        return complex_exp(complex_scale(z, number(z.re, M_LN2)));
    case EXPM1:
        return complex_expm1(z);
    case LOG:
        return complex_log(z);
    case LOG2:
        return complex_scale(complex_log(z), number(z.re, M_LOG2E));
    case LOG10:
        return complex_scale(complex_log(z), number(z.re, M_LOG10E));
    case LOG1P:
        return complex_log1p(z);
    case SIN:
        return complex_turn(complex_sinh(turned), 3);
    case COS:
        return complex_cosh(turned);
    case TAN:
        return complex_turn(complex_tanh(turned), 3);
    case SINH:
        return complex_sinh(z);
    case COSH:
        return complex_cosh(z);
    case TANH:
        return complex_tanh(z);
    case ASIN:
        return complex_asin(z);
    case ACOS:
        return complex_acos(z);
    case ATAN:
        return complex_turn(complex_atanh(turned), 3);
    case ASINH:
        return complex_turn(complex_asin(turned), 3);
    case ACOSH: {
        Complex angle = complex_acos(z);
        return (Complex){unary(ABS, angle.im), binary(COPYSIGN, angle.re, z.im)};
    }
    case ATANH:
        return complex_atanh(z);
    default:
        return complex_reciprocal(complex_add(one, complex_exp(complex_turn(z, 2))));
    }
}

static Expr op_logit(const Operands *in)
{
    Expr x = in->x[0];
    if (given(in->call, 1)) {
        Expr low = in->x[1], high = one_minus(low);
        x = choose(below(low, 0), x, choose(less(x, low), low, choose(less(high, x), high, x)));
    }
    return unary(LOG, divide(x, one_minus(x)));
}

static Expr op_sinc(const Operands *in)
{
    Expr angle = scale(in->x[0], M_PI);
    return choose(is_zero(angle), number(angle, 1), divide(unary(SIN, angle), angle));
}

/* `detail` is LOG or LOG1P. */
static Expr op_times_log(const Operands *in)
{
    Expr x = in->x[0], y = in->x[1];
    Expr product = mul(x, unary((Primitive)in->call->op->detail, y));
    return choose(is_nan(y), y, choose(is_zero(x), number(x, 0), product));
}

/* `detail` is EXP or EXP2. */
static Expr op_log_add_exp(const Operands *in)
{
    Expr a = in->x[0], b = in->x[1];
    Expr excess = unary(LOG1P, unary((Primitive)in->call->op->detail, neg(unary(ABS, sub(a, b)))));
    Expr sum = add(binary(MAX, a, b), in->call->op->detail == EXP ? excess : scale(excess, M_LOG2E));
    return choose(both(is_infinite(a), equal(a, b)), a, sum);
}

static Expr op_normal_cdf(const Operands *in)
{
    return scale(unary(ERFC, scale(in->x[0], -M_SQRT1_2)), 0.5);
}

/* `detail` is true for the conversion to radians. */
static Expr op_angle_unit(const Operands *in)
{
    return scale(in->x[0], in->call->op->detail ? M_PI / 180 : 180 / M_PI);
}

/* The first derivative of lgamma, or (`second`) the next. It steps up to where the asymptotic series holds, and
 * reflects what is negative. */
static Expr gamma_derivative(Expr x, bool second)
{
    static const double BERNOULLI[] = {1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6};
    int steps = type_of(x) == F64 ? 10 : 5, terms = type_of(x) == F64 ? LENGTH(BERNOULLI) : 4;
    Expr negative = below(x, 0), y = choose(negative, one_minus(x), x), passed = number(x, -0.0), series = number(x, 0);
    for (int i = steps - 1; i >= 0; i--)
        passed = add(passed, reciprocal(second ? square(offset_by(y, i)) : i ? offset_by(y, i) : y));
    Expr far = offset_by(y, steps), small = reciprocal(far);
    for (int k = terms; k; k--)
        series = mul(offset_by(series, BERNOULLI[k - 1] / (second ? 1 : 2 * k)), square(small));
    Expr angle = scale(sub(x, unary(RINT, x)), M_PI);
    series = add(series, scale(small, 0.5));
    if (second) {
        Expr value = add(mul_add(series, small, small), passed);
        return choose(negative, sub(divide(number(x, M_PI * M_PI), square(unary(SIN, angle))), value), value);
    }
    Expr value = sub(sub(unary(LOG, far), series), passed);
    return choose(negative,
                  choose(is_zero(angle), number(x, NAN), sub(value, divide(number(x, M_PI), unary(TAN, angle)))),
                  value);
}

static Expr op_polygamma(const Operands *in)
{
    int64_t order = in->call->count > 1 ? integer_at(in->call, 0) : 0;
    if (order != 0 && order != 1)
        fail(in->call->job, BZ_UNSUPPORTED, "n must be 0 or 1");
    return gamma_derivative(in->x[in->call->count - 1], order);
}

#define ANALYTIC(names, primitive) \
    {names, "Tensor self", INEXACT | TO_FLOAT, bind_pointwise, NULL, op_complex, primitive}
#define REAL(names, primitive) {names, "Tensor self", FLOATS | TO_FLOAT, bind_pointwise, .detail = (primitive)}

static const Op OPS[] = {
    ANALYTIC("sqrt", SQRT),
    ANALYTIC("rsqrt", RSQRT),
    ANALYTIC("exp", EXP),
    ANALYTIC("exp2 special_exp2", EXP2),
    ANALYTIC("expm1 special_expm1", EXPM1),
    ANALYTIC("log", LOG),
    ANALYTIC("log2", LOG2),
    ANALYTIC("log10", LOG10),
    ANALYTIC("log1p special_log1p", LOG1P),
    ANALYTIC("sin", SIN),
    ANALYTIC("cos", COS),
    ANALYTIC("tan", TAN),
    ANALYTIC("asin arcsin", ASIN),
    ANALYTIC("acos arccos", ACOS),
    ANALYTIC("atan arctan", ATAN),
    ANALYTIC("sinh", SINH),
    ANALYTIC("cosh", COSH),
    ANALYTIC("tanh", TANH),
    ANALYTIC("asinh arcsinh", ASINH),
    ANALYTIC("acosh arccosh", ACOSH),
    ANALYTIC("atanh arctanh", ATANH),
    ANALYTIC("sigmoid special_expit", SIGMOID),
    REAL("erf special_erf", ERF),
    REAL("erfc special_erfc", ERFC),
    REAL("erfinv special_erfinv", ERFINV),
    REAL("lgamma special_gammaln", LGAMMA),
    {"digamma special_digamma special_psi", "Tensor self", FLOATS | TO_FLOAT | EXACT, bind_pointwise, op_polygamma},
    {"polygamma special_polygamma", "int n, Tensor self", FLOATS | TO_FLOAT | EXACT, bind_pointwise, op_polygamma},
    {"atan2 arctan2", "Tensor self, Tensor other", FLOATS | TO_FLOAT, bind_pointwise, .detail = ATAN2},
    {"hypot", "Tensor self, Tensor other", FLOATS, bind_pointwise, .detail = HYPOT},
    {"logit special_logit", "Tensor self, float? eps=None", FLOATS | TO_FLOAT, bind_pointwise, op_logit},
    {"sinc special_sinc", "Tensor self", FLOATS | TO_FLOAT, bind_pointwise, op_sinc},
    {"xlogy special_xlogy", "Operand self, Operand other", FLOATS | TO_FLOAT, bind_pointwise, op_times_log,
     .detail = LOG},
    {"special_xlog1py", "Operand self, Operand other", FLOATS | TO_FLOAT, bind_pointwise, op_times_log,
     .detail = LOG1P},
    {"logaddexp", "Tensor self, Tensor other", FLOATS | EXACT, bind_pointwise, op_log_add_exp, .detail = EXP},
    {"logaddexp2", "Tensor self, Tensor other", FLOATS | EXACT, bind_pointwise, op_log_add_exp, .detail = EXP2},
    {"special_ndtr", "Tensor self", FLOATS | TO_FLOAT, bind_pointwise, op_normal_cdf},
    {"deg2rad", "Tensor self", FLOATS | TO_FLOAT, bind_pointwise, op_angle_unit, .detail = true},
    {"rad2deg", "Tensor self", FLOATS | TO_FLOAT, bind_pointwise, op_angle_unit, .detail = false},
};

FAMILY(MATH_OPS, "Math functions", OPS);
